// The answers in force, and past ones.

import { force, inBrief, verdict, whoOf, withdrawButton } from "./approval.js";
import { byId, fill, h, isInUse, redraw, route } from "./dom.js";
import { clock, joined, personName, shortened } from "./format.js";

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

export function drawAnswers(answers) {
  for (const [list, inForce] of [[byId("in-force"), true], [byId("past"), false]]) {
    const some = answers.filter((approval) => approval.in_force === inForce);
    // A row must not slide under a pointer that is on its way to Withdraw.
    if (!(inForce && isInUse(list))) redraw(list, some.map(({ id, ended }) => [id, ended]), () => some.map(line));
    list.parentNode.hidden = !list.children.length;
    for (const item of list.children) {
      const current = answers.find(({ id }) => id === item.approval.id) ?? item.approval;
      fill(item.querySelector(".force"), force(current));
    }
  }
}
