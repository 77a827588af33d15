// One decision in full, with the change to the policy that would allow it. The address names it, over any view.

import { get, link } from "./api.js";
import { badge, clicked, findingList, isTurn, isUnfinished, nameOf, tokens, toolCallBehind, whoAsks } from "./decision.js";
import { address, byId, code, copyButton, facts, fill, h, here, route, save } from "./dom.js";
import { bytes, elapsed, fullTime, joined, number, personName, plural, scopeName, shortened, toolName } from "./format.js";

const JUDGES = { proxy: "the proxy", library: "the library", model: "the proxy, in the model's reply", mcp: "the proxy, on its way to an MCP server" };
const DIFF_LINES = { "+": "ins", "-": "del", "@": "span.muted" };

const dialog = byId("detail");
let shown = null; // { name, record, isPrivate, isLoaded }

function diffBlock(diff) {
  const lines = diff.trimEnd().split(/\r?\n/);
  return h("pre.suggestion", { copied: diff, tabIndex: 0 }, lines.map((line, index) => h(index < 2 ? "span.muted" : (DIFF_LINES[line[0]] ?? "span"), line.replaceAll("\t", " "))));
}

function change({ explanation, obstacle, diff, policy, reach, checked, changed, changes, may_be_private: mayBePrivate }) {
  const meaning = [h("h3", "What it means"), h("p", explanation)];
  if (!diff) return [meaning, h("p.muted", "No change to the policy is offered. ", obstacle)];
  const file = link.status.policy.file;
  const block = diffBlock(diff);
  const whole = h("pre", { copied: policy }, policy);
  const onchange = (event) => Object.assign(shown, { isPrivate: event.target.checked, isLoaded: false }) && load();
  const moved = ({ id, before, after, tool, resource }) => h("li", `${before} → ${after} `, h("a", { href: here({ decision: id }) }, toolName(tool), " ", code(shortened(resource))));
  return [
    meaning,
    h("h3", "The change that would allow it"),
    h("p", file ? ["To ", code(file)] : "To the built-in policy. Save it, and start with --policy", "."),
    block,
    (mayBePrivate || shown.isPrivate) && h("p", h("label", h("input", { type: "checkbox", checked: shown.isPrivate, onchange }), " The host is at a private address (its name was not looked up)")),
    h("p.checked", "It loads and allows this call. It changes ", h("b", changed ? number(changed) : "none"), ` of ${plural(checked, "other recent decision")}${changed ? ":" : "."}`),
    h("ul.changes", changes.map(moved), changed > changes.length && h("li", `and ${number(changed - changes.length)} more`), reach.map((text) => h("li", text))),
    h("div.buttons", copyButton(block, "Copy the diff"), copyButton(whole, "Copy the whole policy"), h("button", { onclick: () => save(file?.split("/").at(-1) ?? "policy.yaml", new Blob([policy])) }, "Download it")),
    h("details", h("summary", "The whole policy"), whole),
  ];
}

function response({ status, error, bytes_sent: sent, bytes_received: received, duration_ms: took }) {
  return joined(status, error, `${bytes(sent ?? 0)} sent, ${bytes(received ?? 0)} received in ${elapsed(took ?? 0)}`);
}

function inFull(record) {
  const { approval, answer, completed } = record;
  const answered = answer && ` ${answer.state}${answer.scope ? ` ${scopeName(answer.scope)}` : ""} by ${personName(answer.by)}`;
  return [
    h("p.subject", badge(record.action), " ", h("b", String(toolName(record.tool))), " ", code(record.resource)),
    record.would_be && h("p", "This was only recorded. Enforcing would ", badge(record.would_be)),
    h("h3", "Why"),
    record.findings?.length ? findingList(record.findings) : h("p", String(record.reason ?? "")),
    record.suggestion && change(record.suggestion),
    h("h3", "Details"),
    facts({
      Time: fullTime(record.ts),
      ...whoAsks(record),
      "Tool call": toolCallBehind(record),
      "Stands for": record.calls?.map(({ tool, resource }) => h("div", h("b", String(toolName(tool))), " ", code(resource))),
      "Part of": record.part_of && h("a", { href: here({ decision: record.part_of }) }, code(record.part_of)),
      Response: completed ? response(completed) : isUnfinished(record) && !record.part_of && "No end is on record yet",
      Model: isTurn(record) && [code(completed.model), " ", tokens(completed)],
      Address: code(completed?.address),
      Approval: approval && [h("a", { href: route("approvals", { id: approval }) }, code(approval)), answered],
      "Judged by": [JUDGES[record.source], record.node && ` on ${record.node}`],
      Policy: code(record.policy),
      Id: h("a", { href: route("traffic", { decision: nameOf(record) }) }, code(record.id)),
    }),
  ];
}

async function load() {
  const mine = shown;
  if (!mine || mine.isBusy || (mine.isLoaded && !(mine.record && isUnfinished(mine.record)))) return;
  let trouble = null;
  mine.isBusy = true;
  try {
    const record = await get(`decisions/${encodeURIComponent(mine.record?.cursor ?? mine.name)}`, { private: mine.isPrivate });
    if (mine.isLoaded && !record.completed) return;
    Object.assign(mine, { record, isLoaded: true });
  } catch (error) {
    trouble = h("p.trouble", `Not loaded: ${error.message}.`);
    mine.isLoaded = error.status === 400 || error.status === 404;
  } finally {
    mine.isBusy = false;
  }
  if (mine === shown) fill(byId("detail-body"), trouble, mine.record && inFull(mine.record));
}

dialog.onclose = () => {
  if (!dialog.open && shown && address()[1].decision) location.hash = here({ decision: null });
};

export const detail = {
  open(name) {
    if (name === shown?.name && dialog.open) return;
    const record = clicked.record && nameOf(clicked.record) === name ? clicked.record : null;
    shown = name ? { name, record } : null;
    if (!shown) return dialog.close();
    fill(byId("detail-body"), record ? inFull(record) : h("p.muted", "Loading…"));
    if (!dialog.open) dialog.showModal();
  },
  refresh: load,
};
