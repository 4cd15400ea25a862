// The list of recordings, and their download, one at a time.
import { byId, copy, list, write } from "./dom.js";
import { read, request } from "./http.js";
import { failed, toast } from "./toast.js";

const LISTED = 200, LIST_MS = 5000, KEPT_MS = 60000;
let busy = false;

async function download(file, about) {
  if (busy) return toast("Another recording is still being fetched.");
  const size = about.textContent;
  busy = true;
  write(about, "Fetching…");
  try {
    const href = URL.createObjectURL(await (await request(`recordings/${encodeURIComponent(file)}`)).blob());
    Object.assign(document.createElement("a"), { href, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
  } finally {
    busy = false;
    write(about, size);
  }
}

function row({ name: file, bytes }) {
  const { root, name, about } = copy("row");
  write(name, file);
  write(about, `${(bytes / 1e6).toFixed(1)} MB`);
  root.title = `Download ${file}`;
  root.addEventListener("click", () => download(file, about).catch(failed("The download")));
  return root;
}

byId("recordings").addEventListener("toggle", ({ target }) => {
  if (!target.open) return;
  read("recordings", LIST_MS).then((files) => list(byId("files"), files.slice(0, LISTED), row), failed("The list of recordings"));
});
