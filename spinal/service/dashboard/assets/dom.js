// The only ways that this page writes to the document. Whatever is passed in stays text.
export const byId = (id) => document.getElementById(id);

/** A copy of a <template>'s element, with its named parts. */
export function copy(id) {
  const root = byId(id).content.firstElementChild.cloneNode(true);
  const parts = [...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]);
  return { root, ...Object.fromEntries(parts) };
}

export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Shows `text`, or hides the element if there is none. */
export function say(element, text) {
  write(element, text ?? "");
  if (element.hidden !== !text) element.hidden = !text;
}

export function set(element, changes) {
  for (const [name, value] of Object.entries(changes)) if (element[name] !== value) element[name] = value;
}

export function mark(element, name, value) {
  if (element.dataset[name] !== value) element.dataset[name] = value;
}

/** Rebuilds a list only when its items change, so that nothing vanishes under a finger. */
export function list(element, items, make) {
  const key = JSON.stringify(items);
  if (element.shown !== key) element.replaceChildren(...items.map(make));
  element.shown = key;
}

export function fixed(value, digits) {
  if (!Number.isFinite(value)) return "–";
  return value.toFixed(digits).replace(/^-(?=[0.]*$)/, "").replace("-", "−");
}

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const onTheme = (changed) => matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changed);
