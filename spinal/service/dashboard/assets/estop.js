// The e-stop. It works before anything else has loaded, and whatever the state of the stream.
import { byId, mark, say } from "./dom.js";
import { request } from "./http.js";

const PATIENCE_MS = 400, THANKS_MS = 3000;
const MAX_IN_FLIGHT = 4; // a browser opens six connections, and would queue a seventh request
const UNHEARD = "E-STOP NOT ACKNOWLEDGED. Use the robot's own e-stop switch, or cut its power. Still trying.";

/** Gains `lease()`, and `ask(order)` to send a second copy down the open stream. */
export const extras = {};
const note = byId("estop-note"), flying = [];
let retry = 0, fade = 0;

function tell(level, text) {
  clearTimeout(fade);
  mark(note, "level", level);
  say(note, text);
}

function acknowledged() {
  if (!retry) return;
  clearInterval(retry);
  retry = 0;
  tell("done", "E-stop acknowledged by the robot");
  fade = setTimeout(() => say(note, null), THANKS_MS);
}

function send() {
  const attempt = new AbortController(), lease = extras.lease?.();
  if (flying.push(attempt) > MAX_IN_FLIGHT) flying.shift().abort();
  // Browsers keep separate connections for requests without cookies, and only this one is such.
  const options = { method: "POST", credentials: "omit", priority: "high", signal: attempt.signal, lease };
  const own = request("estop", options).then((response) => response.json());
  const copy = extras.ask?.({ action: "estop", lease });
  const round = retry;
  for (const each of [own, copy]) each?.then(() => round === retry && acknowledged(), () => {});
}

function press() {
  retry ||= setInterval(() => {
    tell("fail", UNHEARD);
    send();
  }, PATIENCE_MS);
  send();
  dispatchEvent(new Event("letgo"));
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
