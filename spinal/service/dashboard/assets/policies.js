// The list of policies, which switches between them and unloads them, and the upload of a policy file.
import { byId, capitalise, fromTemplate, setChildren, setProperties, setText, showText } from "./dom.js";
import { request } from "./http.js";
import { Message } from "./messages.js";

const PAGE_BACK_MS = 4000;
const message = new Message("policy-message");

/** Asks a question in the card, since a dialog would block the e-stop. Gives the chosen answer, or null for Cancel. */
function ask(question, answers) {
  byId("answers").lastElementChild?.click(); // which cancels an earlier question
  showText(byId("question"), question);
  return new Promise((resolve) => {
    byId("answers").replaceChildren(...[...answers, null].map((answer) => {
      const { root } = fromTemplate("answer");
      setText(root, answer ?? "Cancel");
      root.addEventListener("click", () => {
        showText(byId("question"), null);
        byId("answers").replaceChildren();
        resolve(answer);
      });
      return root;
    }));
    byId("answers").scrollIntoView({ block: "nearest" });
  });
}

function freeName(name, taken) {
  let number = 2;
  while (taken.includes(`${name}-${number}`)) number++;
  return `${name}-${number}`;
}

export class Policies {
  #busy = false;
  #onPageBack = null;
  #status = null;

  constructor(commander) {
    this.commander = commander;
    byId("upload").addEventListener("click", () => byId("file").click());
    byId("file").addEventListener("change", ({ target }) => {
      const [file] = target.files;
      message.show(null);
      if (file) this.#upload(file).catch(message.onFailure("The upload"));
      target.value = "";
    });
  }

  /** Returns the name for an upload and whether it replaces a policy, or null if the operator cancels. */
  async #chooseName(name) {
    const { policies, policy: active } = this.#status;
    if (!policies.includes(name)) return { name, replace: false };
    const question = name === active ? `The active policy is called ${name} too, and cannot be replaced.` : `A policy called ${name} is loaded already.`;
    const answer = await ask(question, name === active ? ["Keep both"] : ["Keep both", "Replace"]);
    if (answer === "Replace") return { name, replace: true };
    return answer && { name: freeName(name, this.#status.policies), replace: false };
  }

  async #upload(file) {
    const choice = await this.#chooseName(file.name.replace(/(?<=.)\.onnx$/i, ""));
    if (!choice) return;
    this.#busy = true;
    try {
      // A phone hides the page while a file is chosen, which ends the lease and may end the connection.
      await new Promise((resolve) => setTimeout((this.#onPageBack = resolve), PAGE_BACK_MS));
      await this.commander.take();
      const path = `policies/${encodeURIComponent(choice.name)}?replace=${choice.replace}`;
      await request(path, { method: "PUT", body: file, lease: this.commander.lease });
      message.show(`${choice.name} is loaded, and not yet active.`);
    } finally {
      this.#busy = false;
    }
  }

  async #unload(policy) {
    if (await ask(`Unload ${policy}? Its tuning is lost, and you need its file to load it again.`, ["Unload"])) {
      await this.commander.request("unload", { policy });
    }
  }

  #row(policy) {
    const parts = fromTemplate("policy"), { root, name, pick, unload } = parts;
    const onClick = (button, what, act) => button.addEventListener("click", () => {
      message.show(null);
      act().catch(message.onFailure(what));
    });
    setText(name, policy);
    unload.ariaLabel = `Unload ${policy}`;
    onClick(pick, "The switch", () => this.commander.request("switch", { policy }));
    onClick(unload, "Unloading", () => this.#unload(policy));
    return Object.assign(root, { parts });
  }

  show(status, isLive) {
    const { policies, policy: active, state, commander } = (this.#status = status);
    const refusals = new Map(Object.entries(status.switch_refusals));
    if (isLive && !document.hidden && (this.commander.lease || !commander)) this.#onPageBack?.();
    const isSteady = ["idle", "ready", "running"].includes(state), canChange = isSteady && isLive && Boolean(this.commander.lease);
    setProperties(byId("upload"), { disabled: !canChange || this.#busy });
    setText(byId("upload"), this.#busy ? "Checking…" : "Upload");
    setChildren(byId("policies"), policies, (policy) => this.#row(policy));
    policies.forEach((policy, index) => {
      const { pick, unload, refusal } = byId("policies").children[index].parts, isActive = policy === active;
      setProperties(pick, { ariaChecked: String(isActive), disabled: !canChange || isActive || refusals.has(policy) });
      setProperties(unload, { disabled: !canChange || isActive });
      showText(refusal, isSteady && refusals.has(policy) ? capitalise(refusals.get(policy)) : null);
    });
  }
}
