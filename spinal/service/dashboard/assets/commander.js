// Holds the lease and sends the commands. After either has ended, only the operator restarts it.
import { Refusal, SENDER } from "./http.js";
import { controlMessage } from "./messages.js";

const HEARTBEAT_MS = 200, COMMAND_MS = 50;
export const SPEEDS = ["vx", "vy", "yaw_rate"];

/** Maps a stick's share, -1 to 1, to the part of the range that has the same sign, as for a gamepad. */
function scaleToRange(share, [low, high] = [-1, 1]) {
  if (share === 0 || (share > 0 ? high <= 0 : low >= 0)) return 0;
  const [near, far] = share > 0 ? [Math.max(low, 0), high] : [Math.min(high, 0), low];
  return Math.min(Math.max(near + Math.abs(share) * (far - near), low), high);
}

export class Commander {
  lease = null;
  lastStatus = { command_names: [], command_ranges: null, adjustable: [] };
  #previousLease = null;
  #pendingTake = null;
  #wakeLock = null;
  #shares = [0, 0, 0];
  #held = new Map(); // by name, the value of each slider that is being dragged
  #isUnsent = false;
  #sentAt = -Infinity;

  constructor(connection, onChange) {
    Object.assign(this, { connection, onChange });
    setInterval(() => this.#heartbeat(), HEARTBEAT_MS);
    setInterval(() => (this.#shares.some(Boolean) || this.#held.size) && this.#command(), COMMAND_MS);
    // A page that nobody sees must not keep others out.
    addEventListener("visibilitychange", () => document.hidden && this.lose("this page was hidden"));
    addEventListener("pagehide", () => this.lose("this page was left"));
  }

  async take() {
    if (this.lease) return;
    this.#pendingTake ??= this.connection.request({ action: "lease", holder: SENDER }).finally(() => (this.#pendingTake = null));
    this.lease = (await this.#pendingTake).lease;
    this.#wakeLock ??= navigator.wakeLock?.request().catch(() => null); // a dark screen has no e-stop
    controlMessage.show(null);
    if (document.hidden) this.lose("this page was hidden");
    else this.onChange();
  }

  /** Ends control that the operator did not give up, and says why until they act again. */
  lose(reason) {
    if (this.lease) controlMessage.keep(`You lost control, because ${reason}.`);
    this.release();
  }

  release() {
    this.#previousLease = this.lease ?? this.#previousLease;
    this.#wakeLock?.then((lock) => lock?.release());
    this.lease = this.#wakeLock = null;
    this.#shares = [0, 0, 0];
    this.#held.clear();
    this.#heartbeat();
    this.onChange();
  }

  request(action, fields) {
    return this.connection.request({ action, lease: this.lease, holder: SENDER, ...fields });
  }

  steer(shares) {
    const wasMoving = this.#shares.some(Boolean);
    this.#shares = shares;
    if (wasMoving !== shares.some(Boolean)) this.#command();
  }

  hold(name, value) {
    this.#held.set(name, value);
    this.#isUnsent = true;
  }

  /** Ends the sending of a value. One that rests on a lapse does so when the next command leaves it out, or at the lapse. */
  letGo(name) {
    if (!this.#held.has(name)) return;
    if (this.#isUnsent) this.#command();
    this.#held.delete(name);
    if (this.lastStatus.adjustable.some((each) => each.name === name && each.rests_on_lapse)) this.#command();
  }

  get hasJustCommanded() {
    return performance.now() - this.#sentAt < 1000;
  }

  #command() {
    // Never as plain values, so that a policy with another kind of command refuses them.
    const { command_kind: kind, command_names: names, command_ranges: ranges, adjustable } = this.lastStatus;
    const named = Object.fromEntries(this.#held);
    // The tip may have started outside the ranges, and a target is taken only if all of it is inside.
    const isPlace = ({ unit }) => unit === "m", movesTip = adjustable.some((each) => each.unit && each.name in named);
    for (const { name, value, span } of movesTip ? adjustable.filter(isPlace) : []) {
      if (span && (value < span[0] || value > span[1])) named[name] ??= Math.min(Math.max(value, span[0]), span[1]);
    }
    SPEEDS.forEach((name, axis) => {
      if (names.includes(name)) named[name] = scaleToRange(this.#shares[axis], ranges?.[names.indexOf(name)]);
    });
    const speeds = kind === "velocity" && names.length === SPEEDS.length ? { velocity: Object.values(named) } : { named };
    this.#isUnsent = false;
    if (!this.lease || !Object.keys(named).length) return;
    this.#sentAt = performance.now();
    this.connection.send({ action: "command", lease: this.lease, ...speeds });
  }

  /** Checks that requests still reach the robot: it renews the lease, or releases an ended one, which does nothing. */
  #heartbeat() {
    const { lease } = this;
    const body = lease ? { action: "lease", lease } : { action: "release", lease: this.#previousLease };
    this.connection.request({ ...body, isHeartbeat: true }).catch((error) => {
      if (!lease || lease !== this.lease || !(error instanceof Refusal) || error.code !== "lease") return;
      this.lose(error.message.match(/because (.*);/)?.[1] ?? "the service ended it");
    });
  }
}
