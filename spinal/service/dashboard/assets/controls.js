// The operator's buttons. Each is enabled only while it applies.
import { byId, setProperties, setText } from "./dom.js";
import { onHold } from "./hold_button.js";
import { request } from "./http.js";
import { controlMessage } from "./messages.js";

const STOP_MS = 2000;

export class Controls {
  constructor(commander) {
    this.commander = commander;
    const on = (id, what, act, listen = (button, run) => button.addEventListener("click", run)) =>
      listen(byId(id), () => {
        controlMessage.show(null);
        act().catch(controlMessage.onFailure(what));
      });
    on("take", "Taking control", () => commander.take());
    on("release", "Releasing control", async () => commander.release());
    on("arm", "Arming", () => commander.request("arm", { at_rest: byId("at-rest").checked }), onHold);
    on("start", "Start", () => commander.request("start"));
    on("reset", "Reset", () => commander.request("reset"));
    on("support", "The confirmation", () => commander.request("support"), onHold);
    on("stop", "Stop", () => {
      dispatchEvent(new Event("releaseinputs"));
      return request("stop", { method: "POST", lease: commander.lease, timeoutMs: STOP_MS });
    });
  }

  show(status, robot, isLive) {
    const { state } = status, hasControl = isLive && Boolean(this.commander.lease), canArm = hasControl && state === "idle";
    const other = !hasControl && status.commander, isLatched = state === "stopped";
    setText(byId("commander"), !isLive ? "" : hasControl ? "You have control" : other ? `Held by ${other}` : "Watching only");
    setProperties(byId("release"), { hidden: !hasControl });
    setProperties(byId("take"), { hidden: hasControl, disabled: !isLive || Boolean(other) });
    byId("take").classList.toggle("primary", !isLatched && !status.awaits_support && state !== "holding");
    byId("stop").classList.toggle("primary", state === "holding");
    setProperties(byId("arm"), { hidden: !hasControl, disabled: !canArm });
    setProperties(byId("start"), { disabled: !(hasControl && state === "ready") });
    // A stop has its own HTTP request, so it may get through when the stream does not.
    setProperties(byId("stop"), { hidden: isLatched, disabled: !["arming", "ready", "running", "holding"].includes(state) });
    setProperties(byId("reset"), { hidden: !isLatched, disabled: !isLive });
    setProperties(byId("support"), { hidden: !status.awaits_support, disabled: !isLive });
    setProperties(byId("rest"), { hidden: !(canArm && robot.has_rest_pose && !status.simulated) });
    if (byId("rest").hidden) byId("at-rest").checked = false; // it holds for one arming only
  }
}
