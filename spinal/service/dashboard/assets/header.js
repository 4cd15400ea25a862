// The top of the page: the state, the stop cause, warnings, and the notice of a lost connection.
import { byId, capitalise, fromTemplate, setChildren, setData, showText, setText } from "./dom.js";

const MAX_WARNINGS = 3;
const DETAILS = {
  waiting: "Devices are not ready",
  idle: "Drives are disabled",
  arming: "Moving to the default pose",
  ready: "Holding the default pose",
  stopping: "Coming to rest",
  damping: "Damping after a fault",
  stopped: "Disabled until a reset",
};
const HOLDING = "The policy failed. The drives are still on, and hold the pose until you stop the robot.";
const describeCause = (cause) => capitalise(cause.replace("estop", "e-stop").replaceAll("_", " ").replace(/\b(imu|api)\b/, (word) => word.toUpperCase()));

// Notices take their space from the robot's picture, so that the controls stay where they are.
const above = [document.querySelector("header"), byId("notices")];
const sizes = new ResizeObserver(() => requestAnimationFrame(() => {
  document.body.style.setProperty("--above", `${above[0].offsetHeight + above[1].offsetHeight}px`);
}));
above.forEach((element) => sizes.observe(element));

function setTitle(text) {
  if (document.title !== text) document.title = text;
}

/** Returns the line under the state. What the operator has to do comes before the cause. */
function detailOf({ state, stop_cause: cause, awaits_support: awaitsSupport, starting_step: step, policy }) {
  if (awaitsSupport) return "Support it, then confirm";
  if (state === "holding") return "Secure the load, then stop";
  if (cause) return `Cause: ${describeCause(cause)}`;
  return step ?? DETAILS[state] ?? `Policy: ${policy ?? "active"}`;
}

let stamped = { timeS: null, text: "" };

/** Returns when a stop came, on this device's clock, and who asked for it. */
function originOf({ time_s: timeS, by }, nowS) {
  if (timeS === null) return "before the service started";
  if (timeS !== stamped.timeS) { // only once, or the network's delay would make the seconds flicker
    const text = new Date(Date.now() - (nowS - timeS) * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" });
    stamped = { timeS, text };
  }
  return by ? `on ${stamped.text}, by ${by}` : `on ${stamped.text}`;
}

function showStops({ state, time_s: nowS, stop_cause: cause, stop_message: message, last_stop: last }) {
  const origin = last && originOf(last, nowS), isPresent = last?.cause === cause;
  const text = state === "holding" ? `${HOLDING} ${message ?? ""}` : message;
  showText(byId("cause"), text && isPresent && state !== "holding" ? `Stopped ${origin}. ${text}` : text);
  // The service recovers from some faults by itself, and the operator must still learn of them.
  const isShown = last && !cause && !["arming", "ready", "running"].includes(state);
  showText(byId("earlier"), isShown ? `Last stop ${origin}. ${last.message}` : null);
}

export function showStatus(status) {
  const { state } = status;
  setData(document.body, "connection", "live");
  setData(document.body, "state", state);
  setTitle(`${capitalise(state)} · ${status.robot}`);
  setText(byId("name"), status.robot);
  showText(byId("simulated"), status.simulated ? "Simulated" : null);
  setText(byId("state"), capitalise(state));
  setText(byId("detail"), detailOf(status));
  if (!byId("lost").hidden) byId("lost").hidden = true;
  showStops(status);
  const lines = [...(status.waiting_for ? [`Waiting for ${status.waiting_for}`] : []), ...status.warnings];
  setChildren(byId("warnings"), lines.slice(0, MAX_WARNINGS), warning);
  setChildren(byId("other-warnings"), lines.slice(MAX_WARNINGS), warning);
  showText(byId("more"), lines.length > MAX_WARNINGS ? `${lines.length - MAX_WARNINGS} more` : null);
}

function warning(text) {
  const { root } = fromTemplate("warning");
  showText(root, text);
  return root;
}

/** Shows that the connection is lost. `last` is the last status, if there was any. */
export function showLost(last, ageS, isLoggedOut) {
  setData(document.body, "connection", "lost");
  setTitle("CONNECTION LOST");
  setText(byId("state"), "Connection lost");
  setText(byId("detail"), last ? `Was ${last.state} ${Math.max(1, Math.round(ageS))} s ago` : "The robot has not answered");
  const why = isLoggedOut ? "The robot does not accept this browser's token." : "The robot may still be moving. Reconnecting…";
  setText(byId("lost-why"), why);
  byId("lost").hidden = false;
  byId("login").hidden = !isLoggedOut;
}
