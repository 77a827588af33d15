// One decision as a row, and the parts that its full view shares with an approval's.

import { findDecisions } from "./api.js";
import { code, fill, h, here, route, sessionLink } from "./dom.js";
import { bytes, clock, elapsed, joined, number, personName, scopeName, shortened, toolName } from "./format.js";

const ACTIONS = ["allow", "warn", "redact", "review", "block"];
const TAGS = { library: "reported", model: "tool call", mcp: "MCP" };
export const IDENTITIES = { token: "proved by a token", address: "known by its address", label: "a label, not verified" };

export const clicked = { record: null }; // saves the full view a search of the log
export const badge = (action, text = action) => h(`span.badge.${ACTIONS.includes(action) ? action : "allow"}`, String(text));
export const isRefused = ({ action = "block" }) => action === "block" || action === "review";
export const isCount = ({ event }) => event === "refusals_repeated";
export const isUnfinished = (record) => record.source === "proxy" && !isRefused(record) && !record.completed;
export const isTurn = ({ completed }) => Boolean(completed) && (completed.model ?? completed.input_tokens ?? completed.output_tokens ?? null) !== null;
export function tokens({ input_tokens: input, output_tokens: output, cache_tokens: cached, thinking_tokens: thinking }) {
  if ((input ?? output ?? null) === null) return "tokens not known";
  return [`${number(input ?? 0)} tokens in`, cached && `${number(cached)} cached`, `${number(output ?? 0)} out`, thinking && `${number(thinking)} thinking`].filter(Boolean).join(", ");
}

export const nameOf = (record) => (record.reported ? record.cursor : record.id); // an agent chooses the ids that it reports

export function ending(record) {
  const { completed } = record;
  if (!completed) return isUnfinished(record) && !record.part_of ? "no end on record yet" : "";
  const size = bytes((completed.bytes_sent ?? 0) + (completed.bytes_received ?? 0));
  return joined(completed.status, completed.error && "failed", isTurn(record) ? tokens(completed) : joined(size, elapsed(completed.duration_ms ?? 0)));
}

function approvalTag(record) {
  const { approval, answer } = record;
  if (!approval || isRefused(record)) return null;
  const title = answer ? `Approved ${scopeName(answer.scope)} by ${personName(answer.by)}` : "";
  return h("span.tag.review", { title }, answer && answer.scope !== "once" ? "standing approval" : "approved");
}

export function row(record) {
  const cause = record.would_be ? `would ${record.would_be}: ${record.rule}` : record.action !== "allow" && record.rule;
  const outcome = shortened(joined(ending(record), cause));
  const [name, subject] = isTurn(record) ? ["Model turn", record.completed.model ?? record.resource] : [toolName(record.tool), record.resource];
  const repeats = isCount(record) && h("span.tag.block", { title: "Refusals like this one, which the log only counts" }, `${number(record.count)} more times`);
  const tags = [repeats, approvalTag(record), [record.inferred && "inferred", record.resource === "(result)" ? "result" : TAGS[record.source]].filter(Boolean).map((tag) => h("span.tag", tag))];
  return h(
    "a.row",
    { href: here({ decision: nameOf(record) }), onclick: () => (clicked.record = isCount(record) ? null : record), cursor: record.cursor },
    h("span.when", clock(record.ts)),
    h("span.verdict", badge(record.action ?? "block")),
    h("span.what", tags, h("b", shortened(name)), " ", code(shortened(subject)), isTurn(record) && h("span.muted", ` at ${shortened(record.host)}`)),
    h("span.who", shortened(record.session ?? record.client)),
    h("span.outcome", { title: outcome }, outcome),
  );
}

/** A request that is being held. It has no record until it is answered. */
export function heldRow({ id, created, tool, resource }) {
  return h(
    "a.row.held",
    { href: route("approvals", { id }), cursor: id },
    h("span.when", clock(created)),
    h("span.verdict", badge("review", "held")),
    h("span.what", h("b", shortened(toolName(tool))), " ", code(shortened(resource))),
    h("span.outcome", "Answer it"),
  );
}

export function whoAsks({ session, agent, client, identity }) {
  const trust = IDENTITIES[identity];
  return { Session: session && [sessionLink(session), trust && h("span.muted", ` ${trust}`)], Agent: code(agent), Client: session ? code(client) : sessionLink(client) };
}

export function findingList(findings) {
  return h(
    "ul.findings",
    findings.map(({ action, rule, message, where, kind, fingerprint, resource }) => {
      const unsaid = (detail) => detail && !String(message).includes(detail);
      const details = [rule, unsaid(where) && `in ${where}`, unsaid(kind) && kind, unsaid(fingerprint) && `fingerprint ${fingerprint}`];
      return h("li", badge(action), h("div", h("div", String(message)), unsaid(resource) && h("pre.cause", resource), h("div.muted", details.filter(Boolean).join(" · "))));
    }),
  );
}

/** The tool call that a request says it came from; it fills itself in once the log has been searched. */
export function toolCallBehind({ tool_call: id, session, inferred, id: own, decision }) {
  if (!id || id === own || id === decision) return null;
  const holder = h("span", code(id));
  findDecisions({ id, session }, 1, 4).then(
    ({ decisions: [call] }) =>
      call
        ? fill(holder, h("b", String(call.tool)), " ", code(call.resource), h("span.muted", ` at ${clock(call.ts)}, ${inferred ? "inferred, as it was the only call open" : call.source === "library" ? "as the agent reported it" : "as the proxy read it"}`))
        : holder.append(h("span.muted", " (no recent record of it in this log)")),
    () => holder.append(h("span.muted", " (the log could not be searched)")),
  );
  return holder;
}
