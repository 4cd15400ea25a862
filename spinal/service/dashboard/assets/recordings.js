// The list of recordings, which stays fresh while it is open, and their download, one at a time.
import { byId, fromTemplate, setChildren, setData, setProperties, setText, showText } from "./dom.js";
import { download, getJson } from "./http.js";
import { Message } from "./messages.js";

const LISTED = 200, LIST_MS = 5000, REFRESH_MS = 2000;
const message = new Message("recording-message"), list = byId("files");
let files = [], current = null, fetching = null, isListing = false;

async function fetchRecording(file) {
  message.show(fetching && "Another recording is still being fetched.");
  if (fetching) return;
  fetching = file;
  paint();
  try {
    await download(`recordings/${encodeURIComponent(file)}`, file);
  } finally {
    fetching = null;
    paint();
  }
}

function row(file) {
  const parts = fromTemplate("recording");
  setText(parts.name, file);
  parts.root.title = `Download ${file}`;
  parts.root.addEventListener("click", () => fetchRecording(file).catch(message.onFailure("The download")));
  return Object.assign(parts.root, { parts });
}

function paint() {
  setChildren(list, files.map(({ name }) => name), row);
  files.forEach(({ name, bytes, current: isCurrent, faulted }, index) => {
    const { size, now, outcome } = list.children[index].parts;
    setText(size, name === fetching ? "Fetching…" : `${(bytes / 1e6).toFixed(1)} MB`);
    setProperties(now, { hidden: !isCurrent });
    showText(outcome, faulted === null ? "Unfinished" : faulted ? "Fault" : null);
    setData(outcome, "level", faulted ? "fail" : "warn");
  });
}

async function refresh() {
  if (isListing || !byId("recordings").open || document.hidden) return;
  isListing = true;
  try {
    files = (await getJson("recordings", LIST_MS)).slice(0, LISTED);
    paint();
    list.inert = false;
  } catch (error) {
    list.inert = true;
    message.onFailure("The list of recordings")(error);
  } finally {
    isListing = false;
  }
}

/** Until the list is fetched again, its top row may be an earlier run, so it takes no press. */
function invalidate() {
  list.inert = true;
  refresh();
}

export function showRecording({ recording }) {
  if (recording !== current) invalidate();
  current = recording;
}

byId("recordings").addEventListener("toggle", invalidate);
setInterval(refresh, REFRESH_MS);
