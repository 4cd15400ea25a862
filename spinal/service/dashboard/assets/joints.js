// Each joint's torque and temperature, and the joint that has worked hardest.
import { byId, fromTemplate, formatNumber, setData, setProperties, setText } from "./dom.js";
import { throttledRedraw } from "./redraw.js";

const HIGH = 0.8, AT_LIMIT = 0.98; // of the torque limit
export const torqueShare = (joint) => (joint?.torque_limit_nm ? Math.abs(joint.torque_nm) / joint.torque_limit_nm : NaN);
const percent = (ratio) => `${Math.round(ratio * 100)}\u202f%`;

export class Joints {
  #rows = [];
  #hardest = null;

  constructor(onSelect) {
    this.onSelect = onSelect;
    this.redraw = throttledRedraw(byId("joint-card"), 4, () => this.#paint());
    byId("hardest").addEventListener("click", () => this.#select(this.#hardest));
  }

  setRobot(robot) {
    this.robot = robot;
    setText(byId("joint-count"), `Joints (${robot.joints.length})`);
    const suffix = robot.joints.every((id) => /._joint$/.test(id)) ? /_joint$/ : ""; // it says nothing, and takes space
    this.#rows = robot.joints.map((id) => {
      const row = { ...fromTemplate("joint"), id };
      setText(row.name, id.replace(suffix, ""));
      row.root.title = `Plot ${id}`;
      row.root.addEventListener("click", () => this.#select(row));
      return row;
    });
    byId("joints").replaceChildren(...this.#rows.map((row) => row.root));
    this.#select(this.#rows[0]);
  }

  #select(row) {
    for (const each of this.#rows) each.root.ariaPressed = String(each === row);
    this.onSelect(row.id);
  }

  /** A row shows the greatest torque of the last moment, since a single sample only flickers. */
  show({ joints, hardest_joint: hardest }) {
    const now = performance.now();
    this.#hardest = this.#rows.find(({ id }) => id === hardest);
    for (const row of this.#rows) {
      row.latest = joints[row.id];
      if (!(torqueShare(row.peak) > torqueShare(row.latest) && now - row.peakAt < 250)) Object.assign(row, { peak: row.latest, peakAt: now });
    }
    this.redraw();
  }

  #paint() {
    const hardest = this.#hardest;
    setProperties(byId("hardest"), { disabled: !hardest });
    setText(byId("hardest-name"), hardest?.name.textContent ?? "None yet");
    setText(byId("hardest-load"), hardest ? `RMS ${percent(hardest.latest.rms_torque_ratio)} of its limit, peak ${percent(hardest.latest.peak_torque_ratio)}` : "");
    for (const { id, latest, peak, bar, mark, torque, temperature } of this.#rows) {
      setProperties(mark, { hidden: !latest?.peak_torque_ratio });
      mark.style.setProperty("--at", Math.min(latest?.peak_torque_ratio ?? 0, 1).toFixed(2));
      const share = torqueShare(peak), degrees = latest?.temperature_c || NaN;
      bar.style.scale = `${Math.min(share || 0, 1).toFixed(2)} 1`;
      const strain = this.robot.grippers.includes(id) ? 0 : share; // a gripper is meant to stall
      setData(bar, "level", strain >= AT_LIMIT ? "fail" : strain >= HIGH ? "warn" : "");
      setText(torque, this.robot.sliding.includes(id) ? `${formatNumber(peak?.torque_nm, 0)}\u202fN` : formatNumber(peak?.torque_nm, 1));
      setText(temperature, formatNumber(degrees, 0));
      setData(temperature, "level", degrees >= this.robot.stop_c ? "fail" : degrees >= this.robot.warn_c ? "warn" : "");
    }
  }
}
