// One approval in words: what it asks, where it stands, and what became of the request.

import { now, post } from "./api.js";
import { ending, findingList, isRefused, toolCallBehind, whoAsks } from "./decision.js";
import { code, facts, h, route, tellFailure, withDiff } from "./dom.js";
import { clock, duration, joined, personName, plural, scopeName, shortened, toolName } from "./format.js";

export const isHeld = (approval) => approval.held_until > now();
export const whoOf = (approval) => approval.session ?? approval.client;
export const verdict = ({ state, scope }) => (state === "denied" ? "Denied" : `Approved ${scopeName(scope)}`);

/** The method and the path, since the requests in a queue often share their host and differ at their end. */
export function inBrief({ tool, resource }, most = 60) {
  const path = tool.startsWith("http.") ? resource.replace(/^\w+:\/\/[^/]*/, "") : resource;
  return [h("b", shortened(toolName(tool))), " ", code(path.length > most ? `${path.slice(0, most / 2)}…${path.slice(-most / 2)}` : path)];
}

export function force({ in_force: inForce, ended, expires, withdrawn_by: by }) {
  if (inForce) return `${duration(expires - now())} left`;
  return ended === "withdrawn" ? `withdrawn by ${personName(by)}` : ended;
}

export function withdrawButton({ id }) {
  const onclick = ({ currentTarget: button }) => post(`approvals/${id}/withdraw`).then(() => (button.disabled = true), tellFailure);
  return h("button.acts", { onclick }, "Withdraw");
}

function fate({ id, state, scope, ended, under, requests, tool, no_retry: noRetry }) {
  const passed = requests.filter((record) => !isRefused(record));
  const link = (text) => h("a", { href: route("traffic", { approval: id }) }, text);
  const isRequest = tool.startsWith("http.");
  if (state === "denied") return isRequest ? "The request was not sent." : "The call was refused.";
  if (passed.length && !isRequest) return [link("The call was let through"), "."];
  if (passed.length && !passed.some((record) => record.completed?.status)) return [link("It was let through"), `: ${passed[0].completed?.error ?? "no response is on record yet"}.`];
  if (passed.length) return [link(scope === "once" || under ? "The request was sent" : "Requests were sent under it"), `; the latest: ${ending(passed[0])}.`];
  if (ended === "used") return "The agent has used the approval. This proxy's log has no record of the request being sent.";
  const next = noRetry ? ` No retry can pass, since ${noRetry}.` : " One that waits, or a retry, passes.";
  return `This proxy's log has no request that was sent under it.${ended ? "" : next}`;
}

export function outcome(approval) {
  const { by, answered, under, covered, requests } = approval;
  return h(
    "div.outcome-card",
    h("div.bar", h("p", h("b", verdict(approval)), ` by ${personName(by)}`, answered && ` at ${clock(answered)}`), approval.in_force && withdrawButton(approval)),
    under && h("p", "It was not answered by itself, but by ", h("a", { href: route("approvals", { id: under }) }, "a longer approval of another request"), "."),
    covered.length > 0 && h("p", `It also answered ${plural(covered.length, "other waiting request")}.`),
    requests && h("p", fate(approval)),
  );
}

function marked(evidence) {
  return evidence.split(/(\[REDACTED:[\w.:-]+\])/).map((part, index) => (index % 2 ? h("mark", part) : part));
}

/** Anyone can claim a label, so without a token an approval goes to the client's address. */
function reach({ identity, client, destination }) {
  const who = identity === "token" ? "this session" : h("b", `any session at ${client} that has no token`);
  return h("p.reach.muted", "Approving for the session or for a time also lets through later requests from ", who, ", if they are for ", code(shortened(destination)), " and are held for the same reasons.");
}

function evidenceBlock({ evidence, tool, is_cut: isCut }) {
  const title = isCut ? "Loading the rest…" : `What would ${tool.startsWith("http.") ? "be sent" : "run"}, with secrets masked (${plural(evidence.length, "character")})`;
  return [h("h3", title), h("pre.evidence", withDiff(evidence, marked))];
}

/** What a request holds beside its method and path: its query and its body, or a call's arguments. */
function content({ tool, evidence }) {
  if (!tool.startsWith("http.")) return evidence;
  const [head, ...body] = evidence.split("\n\n");
  return joined(head.match(/^.*?(\?.*)/)?.[1], body.join(" "));
}

/** For each of several requests whose rows read alike, its content from where they first differ. */
export function differences(alike) {
  const texts = alike.map(content);
  let at = 0;
  while (at < texts[0].length && texts.every((text) => text[at] === texts[0][at])) at++;
  const start = Math.max(0, at - 12);
  return texts.map((text, index) => (texts.indexOf(text) === texts.lastIndexOf(text) ? `${start ? "…" : ""}${text.slice(start, start + 80)}` : `approval ${alike[index].id}`));
}

export function inFull(approval) {
  return [
    approval.tool.startsWith("http.") ? h("h2", "To ", code(approval.destination)) : h("h2", "A tool call"),
    h("p.subject", h("b", toolName(approval.tool)), " ", code(approval.evidence ? shortened(approval.resource) : approval.resource)),
    h("h3", "Why it was held"),
    approval.findings.length ? findingList(approval.findings) : h("p", approval.reason),
    approval.evidence && evidenceBlock(approval),
    h("h3", "Who asks"),
    facts({ ...whoAsks(approval), "Tool call": toolCallBehind(approval), Asked: clock(approval.created), Approval: code(approval.id) }),
    reach(approval),
  ];
}
