// The sessions, and for one of them its standing, its totals and its story.

import { command, get, link, post } from "./api.js";
import { IDENTITIES } from "./decision.js";
import { byId, code, confirmFirst, empty, fill, h, here, isInUse, redraw, route, tellFailure } from "./dom.js";
import { Feed, moveFocus, noLog } from "./feed.js";
import { bytes, clock, dollars, joined, nounFor, number, plural, shortened } from "./format.js";
import { timeline } from "./timeline.js";
import { drawUsage } from "./usage.js";

const PAGE = 100;
const form = byId("find-session");
let session = null;
let limit = PAGE;

const feed = new Feed(byId("timeline"), {
  arrange: timeline,
  whenEmpty: () => (link.status.has_log ? empty("No record of this session", "The whole log was searched. The name must match exactly.") : noLog()),
  newestLast: true,
});

const marks = ({ revoked, tainted_by: taint, is_live: isLive }) => [isLive && h("span.tag.good", "live"), revoked && h("span.tag.block", "stopped"), taint && h("span.tag.review", "tainted")];

function choice(entry) {
  const { session: name, user, agent, command: line, folder, last_seen: latest, cost, requests, refused } = entry;
  const program = line?.split(" ")[0].split("/").at(-1);
  return h(
    "li",
    h(
      "a",
      { href: route("sessions", { session: name }), ariaCurrent: name === session ? "true" : null },
      h("b", marks(entry), name),
      h("span", { title: folder ?? "" }, shortened(joined(user, agent ?? program, folder?.split("/").at(-1)))),
      h("span.muted", joined(latest && clock(latest, { seconds: false }), cost ? dollars(cost) : plural(requests, "request")), refused > 0 && [" ", h("span.trouble", `· ${number(refused)} refused`)]),
    ),
  );
}

function invitation(hasSessions) {
  if (!link.status.has_log) return noLog();
  if (hasSessions) return empty("Choose a session", "Its story shows each model turn, the tool calls in it and the requests that they caused.");
  if (link.status.is_run || !link.status.has_proxy) return empty("No session yet", "A run appears here once it has started.");
  return empty("No session yet", "Give a shell a session of its own:", code(`eval "$(${command("env --session my-agent")})"`));
}

async function drawList() {
  const q = form.session.value;
  const { sessions: found, count, is_whole: isWhole } = await get("sessions/list", { q, limit });
  const [list, hasAny] = [byId("session-list"), count > 0 || Boolean(q)];
  byId("usage").hidden = !hasAny;
  redraw(byId("invitation"), hasAny, () => invitation(hasAny));
  if (q !== form.session.value || (list.session === session && isInUse(list))) return;
  list.session = session;
  redraw(list, [found, session], () => found.map(choice));
  fill(byId("sessions-coverage"), hasAny && plural(count, "session"), !isWhole && "; reading the rest of the log…");
  byId("more-sessions").hidden = count <= found.length;
}

function reachOfStopping({ identity, session: name, is_address: isAddress }) {
  if (isAddress) return ["Every request from this address that has no token is refused, until ", code(`egressguard revoke --undo ${name}`), "."];
  if (identity === "token") return "Every token for this name is refused.";
  return "This name is only a label. Requests that carry it are refused, but the agent can go on under another name, or under none. To be sure, revoke its address, end its process, or have the policy require tokens.";
}

async function act(path, name, title, body, label) {
  if (await confirmFirst(title, body, label)) await post(`sessions/${path}`, { session: name }).catch(tellFailure);
}

function unseen({ totals, events, is_whole: isWhole }) {
  const isUnseen = totals?.decisions === 0 && isWhole && !events.some(({ event }) => event === "run_started");
  return isUnseen && h("p.trouble", "This log has never seen a session of that name. Check its spelling.");
}

function stop(report) {
  const effect = report.is_address ? " has its open connections ended." : " is refused for good, and its open connections are ended. This can't be undone.";
  const body = [unseen(report), h("p", code(report.session), effect), h("p", reachOfStopping(report))];
  act("revoke", report.session, "Stop this session?", body, "Stop it");
}

function clearTaint({ session: name }) {
  const body = h("p", code(name), " has read injection text, which may still be in its conversation. Its calls that act will pass without review again.");
  act("clear-taint", name, "Clear the taint?", body, "Clear it");
}

function heading(report) {
  const { revoked, tainted_by: taint, identity, user, agent, client, is_address: isAddress } = report;
  const known = isAddress ? "Requests from this address that name no session." : joined(user, agent, IDENTITIES[identity], client && `from ${client}`);
  const buttons = [taint && h("button", { onclick: () => clearTaint(report) }, "Clear taint"), !revoked && h("button.danger", { onclick: () => stop(report) }, "Stop session")];
  return [
    h("div.bar", h("h2", { id: "session-name" }, marks(report), code(report.session)), h("div.buttons.acts", buttons)),
    h("p.muted", known),
    unseen(report),
    revoked && h("p.trouble", "Stopped. ", reachOfStopping(report)),
    taint && h("p", "It ", h("a", { href: here({ decision: taint }) }, "read injection text"), ", so its calls that act need review."),
  ];
}

function figures({ totals, limits, is_whole: isWhole, identity }) {
  if (!totals) return [];
  const figure = (value, label) => h("div", h("b", value), h("span.muted", label));
  const counted = (count, noun) => figure(number(count), nounFor(count, noun));
  const limited = ({ name, used, limit }) => {
    const show = name.endsWith("bytes") ? bytes : name.includes("cost") ? dollars : number;
    return h("div", h("b", `${show(used)} of ${show(limit)}`), h("span.muted", name, identity !== "token" && ", by address"), h("meter", { max: limit || 1, value: used, high: 0.8 * limit, optimum: 0 }));
  };
  return [
    totals.turns > 0 && [counted(totals.turns, "model turn"), figure(`${number(totals.input_tokens)} / ${number(totals.output_tokens)}`, "tokens in / out")],
    totals.cost > 0 && figure(dollars(totals.cost), "cost"),
    totals.cache_tokens > 0 && figure(number(totals.cache_tokens), "cached tokens"),
    totals.thinking_tokens > 0 && figure(number(totals.thinking_tokens), "thinking tokens"),
    counted(totals.tool_calls, "tool call"),
    counted(totals.requests, "request"),
    figure(number(totals.refused), "refused"),
    figure(`${bytes(totals.bytes_sent)} / ${bytes(totals.bytes_received)}`, "sent / received"),
    limits.map(limited),
    !isWhole && h("span.muted", "Reading older records…"),
  ];
}

/** It takes a checkpoint of a live run, so it is asked for only once the run has gone a step further. */
let changes = { key: null, steps: [] };
async function learnChanges({ session: name, totals, events }) {
  const key = JSON.stringify([name, totals?.turns, totals?.tool_calls, events.length]);
  if (key === changes.key) return;
  const { steps } = events.some(({ event }) => event === "run_started") ? await get("sessions/changes", { session: name }) : { steps: [] };
  const known = new Map(changes.steps.map((step) => [step.id, step])); // so that one that is open stays open
  for (const step of steps) step.id = JSON.stringify([step.undo, step.files, step.diff.length]);
  changes = { key, steps: steps.map((step) => known.get(step.id) ?? step) };
}

async function drawSession(status) {
  const name = session;
  const [report, pending] = await Promise.all([status.checks.store && get("sessions", { session: name }), status.pending_approvals && get("approvals", { session: name })]);
  if (name !== session) return;
  if (report) {
    redraw(byId("session-head"), [name, report.revoked, report.tainted_by, report.identity, report.is_address, Boolean(unseen(report))], () => heading(report));
    redraw(byId("session-totals"), report, () => figures(report));
  }
  if (report) await learnChanges(report);
  if (name !== session) return;
  feed.others = [...(report?.events ?? []), ...changes.steps, ...(pending?.approvals ?? []).filter((approval) => approval.held_until > status.now)];
  await feed.refresh();
}

form.onsubmit = (event) => {
  event.preventDefault();
  location.hash = route("sessions", { session: form.session.value.trim() });
};

form.oninput = () => dispatchEvent(new Event("poll"));
byId("more-sessions").onclick = () => {
  limit += PAGE;
  dispatchEvent(new Event("poll"));
};

const rows = () => (session ? feed.all() : [...byId("session-list").querySelectorAll("a")]);

export const sessions = {
  feed,
  open(parameters, isEntered) {
    if (parameters.session === session && !isEntered) return;
    session = parameters.session;
    byId("timeline").hidden = byId("to-usage").hidden = !session;
    byId("no-session").hidden = Boolean(session);
    redraw(byId("session-head"), null, () => h("h2", code(session)));
    redraw(byId("session-totals"), null, () => []);
    changes = { key: null, steps: [] };
    feed.show({ session });
    scrollTo(0, 0);
  },
  refresh: (status) => Promise.all([drawList(), session ? drawSession(status) : drawUsage()]),
  keys: { j: () => moveFocus(rows(), 1), k: () => moveFocus(rows(), -1), p: () => feed.toggle(), "/": () => form.session.select() },
};
