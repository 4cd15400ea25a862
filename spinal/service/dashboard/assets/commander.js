// The lease, and the speeds that are sent under it. Neither comes back by itself once it has ended.
import { Refusal } from "./http.js";

const PULSE_MS = 200, COMMAND_MS = 50;
export const SPEEDS = ["vx", "vy", "yaw_rate"];
const HOLDER = matchMedia("(pointer: coarse)").matches ? "a phone's dashboard" : "a dashboard";

/** As a gamepad's stick: through the part of the range that lies on its side. */
function scaled(share, [low, high] = [-1, 1]) {
  if (share === 0 || (share > 0 ? high <= 0 : low >= 0)) return 0;
  const [near, far] = share > 0 ? [Math.max(low, 0), high] : [Math.min(high, 0), low];
  return Math.min(Math.max(near + Math.abs(share) * (far - near), low), high);
}

export class Commander {
  lease = null;
  /** Of the last status. */
  declared = { command_names: [], command_ranges: null };
  #former = null;
  #taking = null;
  #awake = null;
  #shares = [0, 0, 0];

  constructor(link, changed) {
    Object.assign(this, { link, changed });
    setInterval(() => this.#pulse(), PULSE_MS);
    setInterval(() => this.#shares.some(Boolean) && this.#command(), COMMAND_MS);
    // A page that nobody sees must not keep others out.
    addEventListener("visibilitychange", () => document.hidden && this.release());
    addEventListener("pagehide", () => this.release());
  }

  async take() {
    if (this.lease) return;
    this.#taking ??= this.link.ask({ action: "lease", holder: HOLDER }).finally(() => (this.#taking = null));
    this.lease = (await this.#taking).lease;
    this.#awake ??= navigator.wakeLock?.request().catch(() => null); // a dark screen has no e-stop
    document.hidden ? this.release() : this.changed();
  }

  release() {
    this.#former = this.lease ?? this.#former;
    this.#awake?.then((lock) => lock?.release());
    this.lease = this.#awake = null;
    this.#shares = [0, 0, 0];
    this.#pulse();
    this.changed();
  }

  order(action, fields) {
    return this.link.ask({ action, lease: this.lease, ...fields });
  }

  steer(shares) {
    const wasMoving = this.#shares.some(Boolean);
    this.#shares = shares;
    if (wasMoving !== shares.some(Boolean)) this.#command();
  }

  #command() {
    // Never as plain values, so that a policy with another kind of command refuses them.
    const { command_kind: kind, command_names: names, command_ranges: ranges } = this.declared, named = {};
    SPEEDS.forEach((name, axis) => {
      if (names.includes(name)) named[name] = scaled(this.#shares[axis], ranges?.[names.indexOf(name)]);
    });
    const speeds = kind === "velocity" ? { velocity: Object.values(named) } : { named };
    if (this.lease && Object.keys(named).length) this.link.tell({ action: "command", lease: this.lease, ...speeds });
  }

  /** Either order shows that the robot still hears this page. Giving back an ended lease does nothing. */
  #pulse() {
    const { lease } = this, order = lease ? { action: "lease", lease } : { action: "release", lease: this.#former };
    this.link.ask({ ...order, isPulse: true }).catch((error) => {
      if (lease && lease === this.lease && error instanceof Refusal && error.code === "lease") this.release();
    });
  }
}
