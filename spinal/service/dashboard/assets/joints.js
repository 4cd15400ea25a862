// Each joint's torque and temperature.
import { byId, copy, fixed, mark, write } from "./dom.js";
import { painter } from "./painter.js";

const HIGH = 0.8, AT_LIMIT = 0.98; // of the torque limit
export const load = (joint) => (joint?.torque_limit_nm ? Math.abs(joint.torque_nm) / joint.torque_limit_nm : NaN);

export class Joints {
  #rows = [];

  constructor(picked) {
    this.picked = picked;
    this.redraw = painter(byId("joints"), 4, () => this.#paint());
  }

  load(robot) {
    this.robot = robot;
    write(byId("joint-count"), `Joints (${robot.joints.length})`);
    const suffix = robot.joints.every((id) => /._joint$/.test(id)) ? /_joint$/ : ""; // it says nothing, and takes room
    this.#rows = robot.joints.map((id) => {
      const row = { ...copy("joint"), id };
      write(row.name, id.replace(suffix, ""));
      row.root.title = `Plot ${id}`;
      row.root.addEventListener("click", () => this.#pick(row));
      return row;
    });
    byId("joints").replaceChildren(...this.#rows.map((row) => row.root));
    this.#pick(this.#rows[0]);
  }

  #pick(row) {
    for (const each of this.#rows) each.root.ariaPressed = String(each === row);
    this.picked(row.id);
  }

  /** A row shows the greatest torque of the last moment, since a single sample only flickers. */
  show(joints) {
    const now = performance.now();
    for (const row of this.#rows) {
      row.latest = joints[row.id];
      if (!(load(row.peak) > load(row.latest) && now - row.peakAt < 250)) Object.assign(row, { peak: row.latest, peakAt: now });
    }
    this.redraw();
  }

  #paint() {
    for (const { latest, peak, bar, torque, heat } of this.#rows) {
      const share = load(peak), degrees = latest?.temperature_c || NaN;
      bar.style.scale = `${Math.min(share || 0, 1).toFixed(2)} 1`;
      mark(bar, "level", share >= AT_LIMIT ? "fail" : share >= HIGH ? "warn" : "");
      write(torque, fixed(peak?.torque_nm, 1));
      write(heat, fixed(degrees, 0));
      mark(heat, "level", degrees >= this.robot.stop_c ? "fail" : degrees >= this.robot.warn_c ? "warn" : "");
    }
  }
}
