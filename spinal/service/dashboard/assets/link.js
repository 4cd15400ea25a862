// The stream of statuses and orders. It knows when it has stalled, and it reconnects. It repeats nothing.
import { Refusal, read, token } from "./http.js";

const LOOK_MS = 100;
const STALE_MS = 700; // for a status, and for an answer
const RETRY_MS = 500, PROBE_MS = 1500, OPENING_MS = 6000;
const DRIFT = 1e-3; // between the two clocks, at most
const JOINT_ROWS_HZ = 1200; // so a large robot's statuses come less often

export class Link {
  #socket = null;
  #asked = new Map();
  #number = 0;
  #looked = 0;
  #deadline = Infinity;
  #offset = Infinity; // this clock less the service's, by the quickest status
  #heard = 0;
  live = false;

  /** `on` has `open(robot)`, `status(status)`, `refused(refusal)` and `lost(error)`. */
  constructor(on) {
    this.on = on;
    setInterval(() => this.#look(), LOOK_MS);
    this.#connect();
  }

  /** Sends an order, or drops it if the link is down. Only a refusal comes back. */
  tell(order) {
    if (this.live) this.#socket.send(JSON.stringify({ sent_s: (performance.now() - this.#offset) / 1000, ...order }));
  }

  ask(order) {
    return new Promise((resolve, reject) => {
      if (!this.live) return reject(new Error("there is no connection"));
      this.#asked.set(++this.#number, { resolve, reject, at: performance.now(), isPulse: order.isPulse });
      this.tell({ ...order, isPulse: undefined, id: this.#number });
    });
  }

  async #connect() {
    try {
      // Unlike a WebSocket, a request tells why it failed, and browsers do not slow its retries.
      const robot = await read("dashboard/robot", PROBE_MS);
      const hz = Math.min(Math.max(JOINT_ROWS_HZ / robot.joints.length, 5), 25);
      const address = new URL(`api/stream?hz=${hz}`, location.href.replace("http", "ws"));
      this.on.open(robot);
      this.#socket = new WebSocket(address, ["spinal", `token.${token()}`]);
      this.#socket.onmessage = ({ data }) => this.#take(JSON.parse(data));
      this.#socket.onclose = () => this.#drop();
      this.#offset = Infinity;
      this.#deadline = performance.now() + OPENING_MS;
    } catch (error) {
      this.#drop(error);
    }
  }

  #take(message) {
    if (message.type === "status") {
      const now = performance.now(), sent = message.time_s * 1000;
      this.#offset = Math.min(this.#offset + DRIFT * (now - this.#heard), now - sent);
      this.#heard = now;
      this.#deadline = sent + this.#offset + STALE_MS; // one that was held up on its way buys no time
      if (now > this.#deadline) return;
      this.live = true;
      return this.on.status(message);
    }
    const asked = this.#asked.get(message.id) ?? { resolve() {}, reject: this.on.refused };
    this.#asked.delete(message.id);
    message.problem ? asked.reject(new Refusal(message.problem)) : asked.resolve(message);
  }

  #look() {
    const now = performance.now(), wasLate = now - this.#looked > 4 * LOOK_MS;
    this.#looked = now;
    this.excused = wasLate && !this.excused; // the page was held up, so messages may be waiting to be read
    const unanswered = [...this.#asked.values()].some(({ at, isPulse }) => isPulse && now - at > STALE_MS);
    if (!this.excused && (now > this.#deadline || unanswered)) this.#drop();
  }

  #drop(error) {
    if (this.#socket) Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    this.#socket = null;
    this.#deadline = Infinity;
    this.live = false;
    for (const { reject } of this.#asked.values()) reject(new Error("the connection was lost"));
    this.#asked.clear();
    setTimeout(() => this.#connect(), RETRY_MS);
    this.on.lost(error);
  }
}
