// A session's story, oldest first: each model turn, the tool calls in it, and the requests that they caused.

import { heldRow } from "./decision.js";
import { code, copyButton, h, withDiff } from "./dom.js";
import { rowOf } from "./feed.js";
import { clock, personName, plural, shortened } from "./format.js";

const MAX_DEPTH = 6; // an agent's labels could chain requests without end
const EVENTS = {
  session_revoked: ({ by }) => `Stopped by ${personName(by)}`,
  revocation_undone: ({ by }) => `Let back in by ${personName(by)}`,
  taint_cleared: ({ by }) => `Taint cleared by ${personName(by)}`,
  run_started: ({ command }) => ["Started ", code(shortened([command].flat().join(" ")))],
  run_ended: ({ status }) => `Ended with status ${status}`,
};

const drawn = ({ line, caused }) => [line, caused.length > 0 && h("div.caused", { role: "group" }, caused.map(drawn))];

/** What changed between two checkpoints. A turn's calls may run side by side, so they share one. */
function filesChanged({ calls, files, branches, diff, undo }) {
  const names = [...files.map(({ kind, path }) => [`${kind} `, code(path)]), ...branches.map(({ branch }) => ["moved ", code(branch)])];
  const command = h("code", { copied: undo }, undo);
  const title = [names.slice(0, 3).map((name, index) => [index > 0 && ", ", name]), names.length > 3 && ` and ${names.length - 3} more`];
  const whose = calls.length !== 1 && h("span.muted", calls.length ? ` (by this turn's ${plural(calls.length, "call")})` : " (with no tool call)");
  return h(
    "details.aside.files",
    h("summary", title, whose),
    names.length > 3 && h("ul.changes", names.map((name) => h("li", name))),
    diff && h("pre", withDiff(diff)),
    h("div.bar", h("p", calls.length ? "To go back to before this: " : "To take back the whole run: ", command), copyButton(command)),
  );
}

/** `others` are the session's events, its changes to files, and its approvals that are being held. */
export function timeline(newestFirst, others) {
  const top = { caused: [], depth: 0 };
  const steps = new Map();

  function add(parent, line, id) {
    const holder = parent?.depth <= MAX_DEPTH ? parent : top;
    const step = { line, caused: [], depth: holder.depth + 1 };
    holder.caused.push(step);
    if (id && !steps.has(id)) steps.set(id, step);
    return step;
  }

  function parentOf({ part_of: whole, tool_call: call, resource }, id) {
    if (resource === "(result)") return steps.get(call); // it is part of the next turn's request, and is about its call
    if (whole || !call || call === id) return steps.get(whole);
    return steps.get(call) ?? add(top, h("p.aside.muted", "Tool call ", code(shortened(call)), ", which has no record among these"), call);
  }

  const events = others.filter((other) => other.event);
  const addEvent = (event) => add(top, h("p.aside", h("span.when", clock(event.ts)), " ", EVENTS[event.event](event)));
  for (const record of newestFirst.toReversed()) {
    while (events[0]?.ts < record.ts) addEvent(events.shift());
    add(parentOf(record, record.id), rowOf(record), record.id);
  }
  for (const change of others.filter((other) => other.undo)) {
    const call = change.calls.at(-1)?.decision;
    if (!call || steps.has(call)) add(steps.get(call), (change.line ??= filesChanged(change)));
  }
  events.forEach(addEvent);
  for (const approval of others.filter((other) => other.held_until)) add(parentOf(approval, approval.decision), heldRow(approval));
  return top.caused.map((step) => h("div.step", drawn(step)));
}
