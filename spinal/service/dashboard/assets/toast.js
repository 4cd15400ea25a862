// Tells the operator why something was not done.
import { byId, say } from "./dom.js";
import { Refusal } from "./http.js";

const SHOWN_MS = 10000;
const element = byId("toast");
let timer = 0;

export function toast(text) {
  clearTimeout(timer);
  say(element, text);
  timer = setTimeout(() => say(element, null), SHOWN_MS);
}

/** For `catch`. `what` names the attempt. */
export const failed = (what) => (error) =>
  toast(error instanceof Refusal ? `${what} was refused. ${error.message}` : `${what} got no answer from the robot.`);

element.addEventListener("click", () => toast(null));
