// The plots, the loop's timing and the speeds.
import { SPEEDS } from "./commander.js";
import { byId, copy, fixed, mark, write } from "./dom.js";
import { load } from "./joints.js";
import { painter } from "./painter.js";
import { Plot } from "./plot.js";

const DEGREES = 180 / Math.PI;
const UNITS = ["m/s", "m/s", "rad/s"];

function rollAndPitch([w, x, y, z]) {
  const pitch = Math.asin(Math.min(Math.max(2 * (w * y - z * x), -1), 1));
  return [Math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y)) * DEGREES, pitch * DEGREES];
}

function speeds({ command, command_names: names }) {
  return SPEEDS.map((name) => command[names.indexOf(name)] ?? NaN);
}

export class Figures {
  #counts = []; // of ticks, over the last second

  constructor() {
    const plot = (options) => new Plot(byId("plots"), options);
    this.command = plot({ title: "Command", unit: "", names: ["vx", "vy", "yaw"], least: 1, axis: "signed" });
    this.tilt = plot({ title: "Attitude", unit: "°", names: ["roll", "pitch"], least: 10, axis: "signed", digits: 1 });
    this.motion = plot({ title: "", unit: "rad", names: ["now", "target"], least: 0.2, axis: "free" });
    this.torque = plot({ title: "Torque", unit: "% of limit", names: ["joint", "max"], least: 50, digits: 0 });
    this.tick = new Plot(byId("tick-plot"), { title: "Tick", unit: "µs", names: ["mean", "worst"], least: 100, digits: 0 });
    this.cells = ["Rate", "Missed ticks", "Late steps"].map((text) => {
      const { root, name, value } = copy("figure");
      write(name, text);
      byId("timing").append(root);
      return value;
    });
    this.redrawTiming = painter(byId("timing"), 2, () => this.status && this.#paintTiming());
    this.redrawSpeeds = painter(byId("speeds"), 10, () => this.status && this.#paintSpeeds());
  }

  load(robot) {
    this.robot = robot;
    this.tilt.root.hidden = !robot.has_imu;
  }

  pick(joint) {
    this.joint = joint;
    this.spins = this.robot.wheels.includes(joint);
    write(this.motion.heading, joint);
    write(this.motion.units, this.spins ? "rad/s" : "rad");
    this.motion.clear();
    this.torque.clear();
  }

  show(status) {
    const { time_s: time, loop, state } = (this.status = status), joint = status.joints[this.joint];
    const pursues = ["arming", "ready", "running"].includes(state);
    this.command.add(time, speeds(status));
    this.tilt.add(time, joint ? rollAndPitch(status.orientation) : []);
    this.motion.add(time, this.spins ? [joint?.velocity_rad_s] : [joint?.position_rad, pursues ? joint?.target_rad : NaN]);
    this.torque.add(time, [100 * load(joint), joint ? 100 * Math.max(...Object.values(status.joints).map(load)) : NaN]);
    this.tick.add(time, joint ? [loop.tick_us, loop.worst_tick_us] : []);
    this.#counts = this.#counts.filter(([at, ticks]) => at > time - 2 && at < time && ticks <= loop.ticks);
    this.#counts.push([time, loop.ticks]);
    this.redrawTiming();
    this.redrawSpeeds();
  }

  #paintTiming() {
    const { time_s: time, loop } = this.status, [since, ticks] = this.#counts[0];
    write(this.cells[0], `${fixed(time - since > 0.5 && ticks ? (loop.ticks - ticks) / (time - since) : NaN, 0)} Hz`);
    [loop.missed_ticks, loop.late_policy_steps].forEach((count, index) => {
      write(this.cells[index + 1], String(count));
      mark(this.cells[index + 1], "level", count ? "warn" : "");
    });
  }

  #paintSpeeds() {
    byId("speeds").querySelectorAll("dd").forEach((cell, axis) => write(cell, `${fixed(speeds(this.status)[axis], 2)} ${UNITS[axis]}`));
  }
}
