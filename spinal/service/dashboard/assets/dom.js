// Helpers for all writes to the document. They treat their arguments as text, never as HTML.
export const byId = (id) => document.getElementById(id);

/** Clones a <template>. Returns its element as `root`, and each part under its `data-part` name. */
export function fromTemplate(id) {
  const root = byId(id).content.firstElementChild.cloneNode(true);
  const parts = [...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]);
  return { root, ...Object.fromEntries(parts) };
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Shows a message, or hides the element if there is none. What it has between backticks is shown as code. */
export function showText(element, text) {
  const parts = (text ?? "").split(/`([^`]+)`/);
  if (element.textContent !== parts.join("")) {
    element.replaceChildren(...parts.map((part, at) => (at % 2 ? Object.assign(document.createElement("code"), { textContent: part }) : part)));
  }
  if (element.hidden !== !text) element.hidden = !text;
}

export function setProperties(element, changes) {
  for (const [name, value] of Object.entries(changes)) if (element[name] !== value) element[name] = value;
}

export function setData(element, name, value) {
  if (element.dataset[name] !== value) element.dataset[name] = value;
}

/** Rebuilds a list only when its items change, so that no item is replaced while it is pressed. */
export function setChildren(element, items, make) {
  const key = JSON.stringify(items);
  if (element.itemsKey !== key) element.replaceChildren(...items.map(make));
  element.itemsKey = key;
}

export const capitalise = (text) => text[0].toUpperCase() + text.slice(1);

export function formatNumber(value, digits) {
  if (!Number.isFinite(value)) return "–";
  return value.toFixed(digits).replace(/^-(?=[0.]*$)/, "").replace("-", "−");
}

export const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const onThemeChange = (changed) => matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changed);
