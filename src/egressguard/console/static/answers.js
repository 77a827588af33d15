// The answers in force, and past ones.

import { get } from "./api.js";
import { force, inBrief, verdict, whoOf, withdrawButton } from "./approval.js";
import { byId, fill, h, isInUse, redraw, route } from "./dom.js";
import { clock, joined, personName, shortened } from "./format.js";
import { readSearch } from "./range.js";

const form = byId("past-search");
let search = {};
let pages = []; // the `before` of each page that was turned to
let found = { key: null, approvals: [], older: null };

function line(approval) {
  const { id, state, scope, destination, by, answered, in_force: inForce } = approval;
  const subject = state === "approved" && scope !== "once" ? ["Anything held for the same reasons as ", inBrief(approval)] : inBrief(approval, 100);
  return h(
    "li",
    { approval },
    h("b", { className: state }, verdict(approval)),
    h("a", { href: route("approvals", { id }) }, h("div", subject), h("div.muted", joined(shortened(whoOf(approval)), shortened(destination)))),
    h("span.muted", joined(personName(by), answered && clock(answered))),
    h("span.force"),
    h("span", inForce && withdrawButton(approval)),
  );
}

function drawList(list, some, answers) {
  // A row must not slide under a pointer that is on its way to Withdraw.
  if (!(list.id === "in-force" && isInUse(list))) redraw(list, some.map(({ id, ended }) => [id, ended]), () => some.map(line));
  for (const item of list.children) {
    const current = answers.find(({ id }) => id === item.approval.id) ?? item.approval;
    fill(item.querySelector(".force"), force(current));
  }
}

/** `latest` is the first page with no search. Any other is fetched again only when that one changes. */
export async function drawAnswers(latest) {
  const inForce = byId("in-force");
  drawList(inForce, latest.approvals.filter((approval) => approval.in_force), latest.approvals);
  inForce.parentNode.hidden = !inForce.children.length;

  const wanted = { ...search, before: pages.at(-1) };
  const isSearch = Object.values(wanted).some(Boolean);
  const key = JSON.stringify([wanted, latest.approvals.map(({ id, ended }) => [id, ended])]);
  if (key !== found.key) found = { key, ...(isSearch ? await get("approvals", { answered: true, ...wanted }) : latest) };
  const past = found.approvals.filter((approval) => !approval.in_force);
  drawList(byId("past"), past, past);
  byId("past").parentNode.hidden = !past.length && !isSearch;
  byId("no-answers").hidden = past.length > 0;
  byId("older-answers").hidden = !found.older;
  byId("newer-answers").hidden = !pages.length;
}

const poll = () => dispatchEvent(new Event("poll"));
form.onsubmit = (event) => event.preventDefault();
form.oninput = () => {
  [search, pages] = [readSearch(form) ?? search, []];
  poll();
};
byId("older-answers").onclick = () => {
  if (pages.at(-1) !== found.older) pages.push(found.older);
  poll();
};
byId("newer-answers").onclick = () => {
  pages.pop();
  poll();
};
