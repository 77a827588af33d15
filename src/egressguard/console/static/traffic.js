// Live traffic and its filters. The filters live in the address, so a view can be shared and gone back to.

import { command, getFile, link } from "./api.js";
import { byId, code, empty, here, save, tellFailure } from "./dom.js";
import { Feed, moveFocus, noLog, rowOf } from "./feed.js";
import { drawOverview } from "./overview.js";
import { localTime, readSearch, readTime } from "./range.js";

const TYPING_MS = 250;
const form = byId("filters");
const fields = [...form.elements].filter((field) => field.name);
let filters = null;

function write(field, value) {
  const isTime = field === form.since || field === form.until;
  if (isTime && readTime(field) !== value) field.value = localTime(value);
  if (!isTime && field.value.trim() !== value) field.value = value;
}

const feed = new Feed(byId("traffic-list"), {
  arrange: (records) => records.map(rowOf),
  whenEmpty() {
    if (!link.status.has_log) return noLog();
    if (Object.keys(filters).length) return empty("No decision matches", "The whole log was searched, rotated files included.");
    if (link.status.is_run || !link.status.has_proxy) return empty("No traffic yet", "A run's requests appear here.");
    return empty("No traffic yet", "Point a shell at the proxy, and its requests appear here:", code(`eval "$(${command("env")})"`));
  },
});

let typing;
let lastEdited = null;

/** Back undoes all that was typed into one field, and not each letter. */
function applySoon({ target }) {
  clearTimeout(typing);
  typing = setTimeout(() => {
    const wanted = readSearch(form);
    if (byId("traffic").hidden || !wanted) return;
    const next = here(wanted);
    if (next !== location.hash) history[target === lastEdited ? "replaceState" : "pushState"](null, "", next);
    dispatchEvent(new Event("hashchange"));
    lastEdited = target.matches("input") ? target : null;
  }, TYPING_MS);
}

form.oninput = form.onreset = applySoon;
form.onsubmit = (event) => event.preventDefault();
byId("window").onchange = (event) => (location.hash = here({ window: event.target.value }));
for (const button of document.querySelectorAll("[data-export]")) {
  const format = button.dataset.export;
  button.onclick = () => {
    const wanted = readSearch(form);
    if (wanted) getFile("export", { ...wanted, format }).then((blob) => save(`decisions.${format}`, blob), tellFailure);
  };
}

export const traffic = {
  feed,
  open(parameters) {
    lastEdited = null;
    const wanted = Object.fromEntries(fields.map(({ name }) => [name, parameters[name]]).filter(([, value]) => value));
    if (JSON.stringify(wanted) !== JSON.stringify(filters)) feed.show((filters = wanted));
    for (const field of fields) write(field, filters[field.name] ?? "");
    readSearch(form);
    form.approval.hidden = !filters.approval;
    byId("window").value = parameters.window;
    byId("window").value ||= "3600";
  },
  async refresh(status) {
    byId("overview").hidden = form.hidden = !status.has_log;
    await Promise.all([feed.refresh(), drawOverview(filters)]);
  },
  keys: { j: () => moveFocus(feed.all(), 1), k: () => moveFocus(feed.all(), -1), p: () => feed.toggle(), "/": () => form.q.select() },
};
