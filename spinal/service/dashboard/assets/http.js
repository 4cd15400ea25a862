// Requests to the service, with the token that its login page left in this browser.
export const token = () => localStorage.getItem("spinal-token") ?? "";
/** The name by which other clients know this page. */
export const SENDER = matchMedia("(pointer: coarse)").matches ? "a phone's dashboard" : "a dashboard";

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

export async function request(path, { lease, timeoutMs, ...options } = {}) {
  const headers = { Authorization: `Bearer ${token()}`, "Spinal-Sender": SENDER, ...(lease && { "Spinal-Lease": lease }) };
  const response = await fetch(`api/${path}`, { signal: timeoutMs && AbortSignal.timeout(timeoutMs), ...options, headers });
  if (!response.ok) throw new Refusal(await response.json());
  return response;
}

export const getJson = async (path, timeoutMs) => (await request(path, { timeoutMs })).json();

const KEPT_MS = 60000;

/** Fetches a file, and gives it to the browser to save under this name. */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}
