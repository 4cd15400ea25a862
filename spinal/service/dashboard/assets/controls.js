// The operator's buttons. Each is enabled only while it applies.
import { byId, set, write } from "./dom.js";
import { onHold } from "./hold.js";
import { request } from "./http.js";
import { failed, toast } from "./toast.js";

const STOP_MS = 2000;

export class Controls {
  constructor(commander) {
    this.commander = commander;
    const on = (id, what, act, listen = (button, run) => button.addEventListener("click", run)) =>
      listen(byId(id), () => {
        toast(null);
        act().catch(failed(what));
      });
    on("take", "Taking control", () => commander.take());
    on("release", "Releasing control", async () => commander.release());
    on("arm", "Arming", () => commander.order("arm", { at_rest: byId("at-rest").checked }), onHold);
    on("start", "Start", () => commander.order("start"));
    on("reset", "Reset", () => commander.order("reset"));
    on("support", "The confirmation", () => commander.order("support"), onHold);
    on("stop", "Stop", () => {
      dispatchEvent(new Event("letgo"));
      return request("stop", { method: "POST", lease: commander.lease, timeoutMs: STOP_MS });
    });
  }

  show(status, robot, live) {
    const { state } = status, ours = live && Boolean(this.commander.lease), canArm = ours && state === "idle";
    const other = !ours && status.commander, latched = state === "stopped";
    write(byId("commander"), !live ? "" : ours ? "You have control" : other ? `Held by ${other}` : "Watching only");
    set(byId("release"), { hidden: !ours });
    set(byId("take"), { hidden: ours, disabled: !live || Boolean(other) });
    byId("take").classList.toggle("primary", !latched && !status.awaits_support);
    set(byId("arm"), { hidden: !ours, disabled: !canArm });
    set(byId("start"), { disabled: !(ours && state === "ready") });
    // A stop has its own request, so it may get through when the stream does not.
    set(byId("stop"), { hidden: latched, disabled: !["arming", "ready", "running", "holding"].includes(state) });
    set(byId("reset"), { hidden: !latched, disabled: !live });
    set(byId("support"), { hidden: !status.awaits_support, disabled: !live });
    set(byId("rest"), { hidden: !(canArm && robot.has_rest_pose && !status.simulated) });
    if (byId("rest").hidden) byId("at-rest").checked = false; // it holds for one arming only
  }
}
