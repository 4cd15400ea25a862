// Tells the operator why something was not done. Each message has a place of its own, where it covers no control.
import { byId, capitalise, showText } from "./dom.js";
import { Refusal } from "./http.js";

const SHOWN_MS = 10000;
const ACTION = /^(arm|start|reset|support|command|tune|switch to .*?): /; // the page has named it already

export const reasonOf = ({ message }) => (ACTION.test(message) ? capitalise(message.replace(ACTION, "")) : message);

export class Message {
  #timer = 0;

  constructor(id) {
    this.element = byId(id);
  }

  /** Shows the text for a while, or hides the message if there is none. */
  show(text) {
    this.keep(text);
    this.#timer = setTimeout(() => this.keep(null), SHOWN_MS);
  }

  /** Shows the text until another replaces it. */
  keep(text) {
    clearTimeout(this.#timer);
    showText(this.element, text);
  }

  /** Returns a handler for `catch` that shows the failure. `what` names the attempt. */
  onFailure(what) {
    return (error) => this.show(error instanceof Refusal ? `${what} was refused. ${reasonOf(error)}` : `${what} got no answer from the robot.`);
  }
}

/** It lies on the robot's picture, so that the sticks and Stop do not move under a finger. */
export const controlMessage = new Message("control-message");
