// The queue of approvals. So that nobody approves what they did not read, a refresh only appends to the list,
// a finished request keeps its place, and only the person moves the selection.

import { drawAnswers } from "./answers.js";
import { command, get, link, now, post } from "./api.js";
import { differences, force, inBrief, inFull, isHeld, outcome, verdict, whoOf } from "./approval.js";
import { byId, code, confirmFirst, empty, fill, h, here, redraw, route, speak, tellFailure } from "./dom.js";
import { duration, joined, plural, scopeName, shortened } from "./format.js";

const ARMING_MS = 500; // a click or key already on its way must not land on a request that has just appeared
const FAILURE_MS = 3000; // the least time for which a failure is shown
const MAX_ROWS = 1000;
const DENIED_AT_ONCE = 100;

const entries = new Map(); // id -> { approval, row, box, isGone, failure, isSending }
const buttons = [...document.querySelectorAll("[data-answer]")];
let selected = null;
let linked = null; // the id that the address names, until it has a row
let isUnknown = false; // the store does not know that id
let session = "";
let armedAt = 0;

const isWaiting = (entry) => entry.approval.state === "pending" && !entry.isGone;
const listed = () => [...entries.values()].filter((entry) => !session || whoOf(entry.approval) === session);
const waiting = () => listed().filter(isWaiting);
const ticked = () => waiting().filter((entry) => entry.box.checked);
const alike = (entry) => [...entries.values()].filter((other) => other !== entry && isWaiting(other) && other.approval.group === entry.approval.group);
const canAnswer = () => selected && isWaiting(selected) && !selected.approval.is_cut && !selected.isSending && performance.now() >= armedAt && !link.status?.reviewer.read_only;

function standing({ approval, isGone }) {
  if (approval.state !== "pending") return verdict(approval);
  if (isGone) return approval.expires <= now() ? "Expired unanswered" : "No longer waiting";
  if (isHeld(approval)) return `${duration(approval.held_until - now())} left`;
  if (approval.was_left) return "The agent has left";
  return approval.held_until > approval.created ? "The hold ran out" : "Refused for now";
}

function advice(entry) {
  const { approval, failure } = entry;
  if (!isWaiting(entry)) return [h("b", standing(entry)), failure && h("span.trouble", " · yours did not count"), approval.state !== "pending" && ` · ${force(approval)}`];
  if (failure) return h("span.trouble", `Not confirmed: ${failure.message}`);
  let next = isHeld(approval) ? "the agent is waiting" : "approve it, and a retry passes";
  if (approval.no_retry) next = `no retry can pass, since ${approval.no_retry}`;
  return [h("b", standing(entry)), ` · ${link.status.reviewer.read_only ? "your link is read-only" : next}`];
}

function drawList() {
  const [shown, count, picker] = [new Set(listed()), ticked().length, byId("queue-session")];
  for (const entry of entries.values()) {
    entry.row.parentNode.hidden = !shown.has(entry);
    entry.row.classList.toggle("finished", !isWaiting(entry));
    entry.row.ariaCurrent = entry === selected ? "true" : null;
    entry.box.disabled = !isWaiting(entry);
    redraw(entry.row.lastChild, standing(entry), () => standing(entry));
  }
  const names = [...new Set(["", session, ...[...entries.values()].map((entry) => whoOf(entry.approval))])];
  redraw(picker, names, () => names.map((value) => h("option", { value }, shortened(value) || "All sessions")));
  if (picker.value !== session) picker.value = session;
  byId("tick-all").checked = count > 0 && count === waiting().length;
  redraw(byId("deny-ticked"), count, () => `Deny ${count}`);
  byId("deny-ticked").disabled = !count;
  byId("clear-finished").disabled = waiting().length === shown.size;
}

function draw() {
  byId("no-approvals").hidden = entries.size > 0 || Boolean(linked);
  byId("queue").hidden = !byId("no-approvals").hidden;
  byId("answers").hidden = !selected;
  drawList();
  for (const button of buttons) button.ariaDisabled = !canAnswer();
  byId("next-approval").disabled = !waiting().some((entry) => entry !== selected);
  fill(byId("approval-state"), selected && advice(selected));
  redraw(byId("approval"), [selected?.approval.id, selected?.approval.is_cut, linked, isUnknown], () => (selected ? inFull(selected.approval) : nothingSelected()));
  const [answered, others] = [selected && selected.approval.state !== "pending" && selected.approval, selected && isWaiting(selected) ? alike(selected).length : 0];
  redraw(byId("outcome"), [answered, others], () => (answered ? outcome(answered) : others > 0 && h("p.also", "Approving for the session or for a time also lets through ", h("b", plural(others, "other waiting request")), ".")));
}

function nothingSelected() {
  if (!isUnknown) return empty(linked ? "Loading…" : "No request is selected");
  return empty("This approval is not known", [code(shortened(linked)), " expired unanswered, ended over 30 days ago, or belongs to another proxy."], h("a", { href: route("traffic", { approval: linked }) }, "Look for it in the log"));
}

function arm() {
  armedAt = performance.now() + ARMING_MS;
  setTimeout(draw, ARMING_MS + 10);
}

function select(entry) {
  if (!entry) return;
  [selected, linked, isUnknown] = [entry, null, false];
  history.replaceState(null, "", here({ id: entry.approval.id }));
  draw();
  if (entry.approval.is_cut) dispatchEvent(new Event("poll"));
  // On a narrow screen the list lies below the buttons, and the request that they answer must be the one in view.
  if (byId("answers").getBoundingClientRect().top < 0) scrollTo(0, 0);
}

function moveTo(entry) {
  select(entry);
  entry?.row.focus({ preventScroll: true });
  if (entry) byId("approval-list").scrollTop = entry.row.parentNode.offsetTop - byId("approval-list").clientHeight / 2;
}

const step = (by) => moveTo(listed()[listed().indexOf(selected) + by]);

function next() {
  const at = listed().indexOf(selected);
  moveTo([...listed().slice(at + 1), ...listed().slice(0, Math.max(at, 0))].find(isWaiting));
}

function add(approval) {
  const entry = { approval, box: h("input.acts", { type: "checkbox", ariaLabel: "Tick for denying", onchange: drawList }) };
  const where = approval.tool.startsWith("http.") && approval.destination;
  entry.row = h("button", { onclick: () => select(entry) }, h("span.brief", inBrief(approval)), h("code.difference"), h("span.muted", shortened(joined(where, approval.reason))), h("span", shortened(whoOf(approval))), h("span.standing"));
  entry.brief = entry.row.firstChild.textContent;
  entries.set(approval.id, entry);
  byId("approval-list").append(h("li", entry.box, entry.row));
}

function tellApart() {
  for (const alike of Map.groupBy(entries.values(), (entry) => entry.brief).values()) {
    if (alike.length < 2) continue;
    differences(alike.map((entry) => entry.approval)).forEach((text, index) => fill(alike[index].row.querySelector(".difference"), text));
  }
}

/** An answer is final. A list has only the start of the evidence, or none of it. */
function update(entry, { evidence, is_cut, ...approval }) {
  if (approval.state !== "pending" || entry.approval.state === "pending") entry.approval = { ...entry.approval, ...approval };
}

function clearFinished() {
  for (const [id, entry] of entries) {
    if (isWaiting(entry)) continue;
    entries.delete(id);
    entry.row.parentNode.remove();
  }
  if (!listed().includes(selected)) selected = null;
  selectFirst();
}

function selectFirst() {
  const first = !selected && (linked ? entries.get(linked) : waiting()[0]);
  if (first) {
    arm();
    [selected, linked] = [first, null];
  }
  draw();
}

/** Asks again if more have joined while the person was reading. */
async function agreesToOthers(entry, scope, told = []) {
  const others = alike(entry);
  if (scope === "once" || others.every((other) => told.includes(other))) return true;
  const title = `This also lets through ${plural(others.length, "other waiting request")}`;
  const body = [h("p", `Approving ${scopeName(scope)} covers these too, unread:`), h("ul.changes", others.map((other) => h("li", inBrief(other.approval, 400))))];
  return (await confirmFirst(title, body, `Approve all ${others.length + 1}`)) && agreesToOthers(entry, scope, others);
}

async function answer(choice) {
  const [entry, scope] = [selected, { session: "session", time: Number(byId("grant-seconds").value) }[choice] ?? "once"];
  if (!canAnswer() || !(await agreesToOthers(entry, scope))) return;
  Object.assign(entry, { isSending: true, failure: null });
  draw();
  try {
    update(entry, await post(`approvals/${entry.approval.id}`, { approve: choice !== "deny", scope }));
  } catch (error) {
    entry.failure = { message: error.message, at: Date.now(), isLost: error.status === 409 };
  }
  entry.isSending = false;
  speak(entry.failure?.message ?? standing(entry));
  draw();
}

async function denyTicked() {
  const ids = ticked().map((entry) => entry.approval.id);
  const missed = [];
  while (ids.length) {
    const result = await post("approvals/deny", { ids: ids.splice(0, DENIED_AT_ONCE) });
    for (const approval of result.denied) update(entries.get(approval.id), approval);
    missed.push(...Object.values(result.missed));
  }
  draw();
  if (missed.length) confirmFirst(`${plural(missed.length, "request")} could not be denied`, h("ul.changes", missed.map((why) => h("li", why))));
}

/** What became of an approval that does not wait, or the rest of a long one. That takes a search of the log, so a slow one is repeated seldom. */
let learned = { id: null, until: 0 };
async function learnOutcome() {
  const [id, started] = [linked ?? (selected && (!isWaiting(selected) || selected.approval.is_cut) && selected.approval.id), Date.now()];
  if (!id || (id === learned.id && started < learned.until)) return;
  const approval = await get(`approvals/${encodeURIComponent(id)}`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  learned = { id, until: approval ? started + 10 * (Date.now() - started) : Infinity };
  if (approval && !entries.has(id)) add(approval);
  if (approval) update(entries.get(id), approval);
  if (approval && entries.get(id).approval.is_cut) {
    Object.assign(entries.get(id).approval, { evidence: approval.evidence, is_cut: false });
    arm();
  }
  isUnknown = !approval && id === linked;
}

for (const button of buttons) button.onclick = () => answer(button.dataset.answer);
byId("clear-finished").onclick = clearFinished;
byId("next-approval").onclick = next;
byId("deny-ticked").onclick = () => denyTicked().catch(tellFailure);
byId("queue-session").onchange = (event) => (location.hash = route("approvals", { session: event.target.value }));
byId("tick-all").onchange = (event) => {
  for (const entry of waiting()) entry.box.checked = event.target.checked;
  drawList();
};

export const approvals = {
  open(parameters) {
    [session, linked, isUnknown, learned] = [parameters.session ?? "", parameters.id ?? null, false, {}];
    if (linked) selected = null;
    scrollTo(0, 0);
    arm();
    clearFinished();
  },
  async refresh(status) {
    draw();
    const [{ approvals: queue }, latest] = await Promise.all([get("approvals"), get("approvals", { answered: true })]);
    const answers = latest.approvals;
    const known = new Map([...queue, ...answers].map((approval) => [approval.id, approval]));
    for (const { id: under, covered, state, scope, by, answered } of answers) {
      for (const id of covered) known.set(id, { state, scope, by, answered, under, ended: "covered" });
    }
    const isWell = Object.values(status.checks).every(Boolean);
    for (const [id, entry] of entries) {
      entry.isGone = !known.has(id) && !entry.isSending;
      if (known.has(id)) update(entry, known.get(id));
      if (entry.failure && !entry.failure.isLost && (!isWaiting(entry) || (isWell && Date.now() - entry.failure.at > FAILURE_MS))) entry.failure = null;
    }
    const arrivals = queue.filter((approval) => !entries.has(approval.id));
    arrivals.forEach(add);
    if (arrivals.length) tellApart();
    if (session && !entries.size) {
      session = ""; // its picker goes with the queue
      history.replaceState(null, "", here({ session }));
    }
    // A console left open for weeks must not grow without end; it tidies up only while nobody is at it.
    if (entries.size > MAX_ROWS && !byId("queue").matches(":hover") && !document.hasFocus()) clearFinished();
    if (arrivals.length) speak(`${queue.length} waiting for approval`);
    const standingCount = answers.filter((approval) => approval.in_force && approval.state === "approved").length;
    redraw(byId("no-approvals"), standingCount, () => nothingWaits(standingCount));
    selectFirst();
    await Promise.all([learnOutcome(), drawAnswers(latest)]);
    selectFirst();
  },
  keys: { a: () => answer("once"), s: () => answer("session"), t: () => answer("time"), d: () => (ticked().length ? byId("deny-ticked").click() : answer("deny")), j: () => step(1), k: () => step(-1), n: next, x: () => selected?.box.click() },
};

function nothingWaits(inForce) {
  const passing = inForce > 0 && h("b", `${plural(inForce, "approval")} in force below ${inForce === 1 ? "lets" : "let"} requests through without asking.`);
  return empty("Nothing is waiting for you", passing, "A request that the policy holds for review appears here within a second, and in:", code(command("approvals list")));
}
