// The policy picker, and uploads.
import { byId, copy, list, set, write } from "./dom.js";
import { request } from "./http.js";
import { failed, toast } from "./toast.js";

const RETURN_MS = 4000;
const nameOf = (file) => file.name.replace(/\.onnx$/i, "").replace(/[^\w.-]+/g, "_").replace(/^[.-]+/, "").slice(0, 64) || "policy";

export class Policies {
  #busy = false;
  #returned = null;

  constructor(commander) {
    this.commander = commander;
    byId("upload").addEventListener("click", () => byId("file").click());
    byId("file").addEventListener("change", ({ target }) => {
      const [file] = target.files;
      if (file) this.#upload(file).catch(failed(`The upload of ${file.name}`));
      target.value = "";
    });
  }

  async #upload(file) {
    this.#busy = true;
    try {
      // A phone hides the page while a file is chosen, which ends the lease and may end the link.
      await new Promise((resolve) => setTimeout((this.#returned = resolve), RETURN_MS));
      await this.commander.take();
      await request(`policies/${nameOf(file)}`, { method: "PUT", body: file, lease: this.commander.lease });
      toast(`${nameOf(file)} is loaded. Pick it to use it.`);
    } finally {
      this.#busy = false;
    }
  }

  show({ policies, policy: active, state, commander }, live) {
    if (live && !document.hidden && (this.commander.lease || !commander)) this.#returned?.();
    const ours = live && Boolean(this.commander.lease), open = ours && ["idle", "ready", "running"].includes(state);
    set(byId("upload"), { disabled: !open || this.#busy });
    write(byId("upload"), this.#busy ? "Checking…" : "Upload");
    list(byId("policies"), policies, (policy) => {
      const { root, name } = copy("row");
      write(name, policy);
      root.role = "radio";
      root.addEventListener("click", () => this.commander.order("switch", { policy }).catch(failed("The switch")));
      return root;
    });
    policies.forEach((policy, index) => {
      set(byId("policies").children[index], { ariaChecked: String(policy === active), disabled: !open || policy === active });
    });
  }
}
