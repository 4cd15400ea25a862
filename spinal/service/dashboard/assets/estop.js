// The e-stop. It works before anything else has loaded, and whatever the state of the stream.
import { byId, setData, showText } from "./dom.js";
import { SENDER, request } from "./http.js";

const RETRY_MS = 400, ACKNOWLEDGED_MS = 3000;
const MAX_IN_FLIGHT = 4; // a browser opens six connections, and would queue a seventh request
const NOT_ACKNOWLEDGED = "E-STOP NOT ACKNOWLEDGED. Use the robot's own e-stop switch, or cut its power. Still trying.";

/** main.js adds `lease()`, and `request(body)` to send a second copy on the WebSocket. */
export const estopHooks = {};
const note = byId("estop-note"), inFlight = [];
let retryTimer = 0, hideTimer = 0;

function showNote(level, text) {
  clearTimeout(hideTimer);
  setData(note, "level", level);
  showText(note, text);
}

function acknowledged() {
  if (!retryTimer) return;
  clearInterval(retryTimer);
  retryTimer = 0;
  showNote("done", "E-stop acknowledged by the robot");
  hideTimer = setTimeout(() => showText(note, null), ACKNOWLEDGED_MS);
}

function send() {
  const attempt = new AbortController(), lease = estopHooks.lease?.();
  if (inFlight.push(attempt) > MAX_IN_FLIGHT) inFlight.shift().abort();
  // Browsers keep separate connections for requests without cookies, and only this one has none.
  const options = { method: "POST", credentials: "omit", priority: "high", signal: attempt.signal, lease };
  const overHttp = request("estop", options).then((response) => response.json());
  const overWebSocket = estopHooks.request?.({ action: "estop", lease, holder: SENDER });
  const round = retryTimer;
  for (const each of [overHttp, overWebSocket]) each?.then(() => round === retryTimer && acknowledged(), () => {});
}

function press() {
  retryTimer ||= setInterval(() => {
    showNote("fail", NOT_ACKNOWLEDGED);
    send();
  }, RETRY_MS);
  send();
  dispatchEvent(new Event("releaseinputs"));
}

byId("estop").addEventListener("pointerdown", press);
byId("estop").addEventListener("click", ({ detail }) => detail === 0 && press()); // Enter, or a screen reader
byId("estop").addEventListener("contextmenu", (event) => event.preventDefault());
for (const name of ["keydown", "keyup"]) {
  addEventListener(name, (event) => {
    if (event.code !== "Space" && event.key !== " ") return;
    event.preventDefault(); // or it would press the button that has the focus
    if (name === "keydown" && !event.repeat) press();
  }, { capture: true });
}
