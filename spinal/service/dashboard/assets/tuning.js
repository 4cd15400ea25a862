// Sliders that tune the active policy, for all joints or for one, and the download of the tuned file.
import { Slider } from "./command_values.js";
import { byId, setChildren, setProperties, setText, showText } from "./dom.js";
import { download } from "./http.js";
import { Message } from "./messages.js";

const SEND_MS = 100, STEP = 0.05, ALL = "";
const message = new Message("tuning-message");

export class Tuning {
  #status = null;
  #unsent = {};

  constructor(commander) {
    this.commander = commander;
    setInterval(() => this.letGo(), SEND_MS);
    for (const name of ["blur", "visibilitychange", "pagehide", "releaseinputs"]) addEventListener(name, () => this.#release());
    byId("tuned-joints").addEventListener("change", ({ target }) => {
      this.#release();
      target.blur(); // or the keys that steer would pick a joint
    });
    byId("untune").addEventListener("click", () => this.#send({ reset: true }));
    byId("save-tuned").addEventListener("click", () => {
      const { policy } = this.#status;
      download(`tuned?policy=${encodeURIComponent(policy)}`, `${policy}-tuned.onnx`).catch(message.onFailure("Saving"));
    });
  }

  /** Called by a slider as it moves. */
  hold(key, value) {
    this.#unsent[key] = Math.round(value * 100) / 100;
  }

  /** Sends what the sliders have asked for since the last time. */
  letGo() {
    const values = this.#unsent, joint = byId("tuned-joints").value;
    this.#unsent = {};
    if (Object.keys(values).length) this.#send({ ...values, joints: joint === ALL ? null : [joint] });
  }

  #send(fields) {
    // It names the policy, so that a request that crosses a switch cannot tune the next one.
    this.commander.request("tune", { policy: this.#status.policy, ...fields }).catch(message.onFailure("Tuning"));
  }

  #release() {
    this.#unsent = {};
    for (const row of byId("tuned-values").children) row.slider.release();
  }

  show(status, robot, isLive) {
    if (status.policy !== this.#status?.policy) this.#release();
    this.#status = status;
    const { tunable, tuning, tuned } = status, choice = byId("tuned-joints"), list = byId("tuned-values");
    const hasControl = isLive && Boolean(this.commander.lease);
    setProperties(byId("tuned-tag"), { hidden: !tuned });
    if (!byId("tuning").open) return;
    const names = robot.joints.filter((_, at) => Object.values(tunable).some((column) => column[at] !== null));
    setChildren(choice, [ALL, ...names], (name) => new Option(name || "All joints", name));
    const sliders = Object.entries(robot.tuning_bounds).map(([name, span]) => ({ name, span, step: STEP, unit: name === "low_pass" ? "" : "×" }));
    // New sliders for another joint or policy, so that none steps on from the last one's value.
    const owner = { joint: choice.value, policy: status.policy };
    setChildren(list, sliders.map((about) => ({ ...about, ...owner })), (about) => new Slider(about, this).root);
    sliders.forEach(({ name: key, unit }, place) => {
      const acts = (name, at) => (tunable[key]?.[at] ?? null) !== null && (choice.value === ALL ? !robot.grippers.includes(name) : name === choice.value);
      const values = robot.joints.flatMap((name, at) => (acts(name, at) ? [tuning[key]?.[name] ?? tunable[key][at]] : []));
      const { slider } = list.children[place], differ = values.some((value) => value !== values[0]);
      // One slider cannot stand for differing values: a nudge would move some joints far.
      slider.show(differ ? null : values[0] ?? null, hasControl);
      if (differ) setText(slider.reading, `${Math.min(...values)} to ${Math.max(...values)} ${unit}`.trim());
    });
    showText(byId("tuned-text"), tuned && `${tuned}. It lasts until the service ends.`);
    setProperties(byId("untune"), { disabled: !hasControl || !tuned });
    setProperties(byId("save-tuned"), { disabled: !isLive || !tuned });
  }
}
