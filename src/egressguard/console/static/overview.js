// The chart and the top lists.

import { get } from "./api.js";
import { byId, fill, h, here, isInUse, redraw } from "./dom.js";
import { clock, duration, number, plural } from "./format.js";

const STACK = ["block", "review", "redact", "warn", "allow"]; // refusals sit on the axis, where they compare best
const REFRESH_MS = 4000;

let latest = null;
let asked = { window: null, at: 0 };

/** The summary of the chosen window; it is fetched again only every few seconds, once it is complete. */
async function summary() {
  const window = byId("window").value;
  if (!latest || latest.coverage === "reading" || window !== asked.window || Date.now() - asked.at > REFRESH_MS) {
    const at = Date.now();
    latest = await get("summary", { window });
    asked = { window, at };
  }
  return latest;
}

function coverage({ coverage, decisions, since }) {
  if (coverage === "whole") return `${plural(decisions, "decision")} in the ${byId("window").selectedOptions[0].text.toLowerCase()}`;
  return `the newest ${plural(decisions, "decision")}, since ${clock(since)}${coverage === "reading" ? "; reading older ones…" : ""}`;
}

function sized(element, dimension, share) {
  element.style[dimension] = `${100 * share}%`;
  return element;
}

function chart({ bars, bar_seconds: step, since, until }, range) {
  const total = (bar) => STACK.reduce((sum, action) => sum + bar[action], 0);
  const peak = Math.max(...bars.map(total));
  const sums = STACK.map((action) => [action, bars.reduce((sum, bar) => sum + bar[action], 0)]);
  const columns = bars.map((bar) => {
    const present = STACK.filter((action) => bar[action]);
    const title = [clock(bar.start), ...present.map((action) => `${number(bar[action])} ${action}`)].join("\n");
    const [from, to] = [bar.start * 1000, (bar.start + step) * 1000 - 1];
    const href = here({ since: new Date(from).toISOString(), until: new Date(to).toISOString() });
    const isOutside = to < Date.parse(range.since) || from > Date.parse(range.until);
    return h(isOutside ? "a.outside" : "a", { title, href, tabIndex: -1 }, present.map((action) => sized(h(`i.${action}`), "height", bar[action] / peak)));
  });
  const label = `Decisions over time: ${sums.map(([action, sum]) => `${sum} ${action}`).join(", ")}`;
  return [
    h("div.legend", sums.map(([action, sum]) => h("span", h(`i.${action}`), h("b", number(sum)), ` ${action}`))),
    h("div.plot", { role: "img", ariaLabel: label }, columns),
    h("div.axis", h("span", clock(since, { seconds: step < 60 })), peak > 0 && h("span", `peak ${number(peak)} per ${duration(step)}`), h("span", clock(until, { seconds: step < 60 }))),
  ];
}

function drawRanking(list, entries, filter) {
  if (isInUse(list)) return;
  const line = ({ name, count, refused }) =>
    h(
      "a",
      { href: here({ [filter]: name }), title: `${plural(count, "decision")}, ${number(refused)} refused` },
      h("span.name", name),
      h("span.muted", number(count)),
      h("span.meter", refused > 0 && sized(h("i.block"), "width", refused / entries[0].count), count > refused && sized(h("i.allow"), "width", (count - refused) / entries[0].count)),
    );
  redraw(list, [entries, location.hash], () => (entries.length ? entries.map((entry) => h("li", line(entry))) : h("li.muted", "None in this window")));
}

export async function drawOverview(range) {
  const report = await summary();
  redraw(byId("chart"), [report.bars, location.hash], () => chart(report, range));
  fill(byId("coverage"), `Covers ${coverage(report)}${report.coverage === "reading" ? "" : ", whatever the filters. Click a bar to list its decisions."}`);
  drawRanking(byId("top-hosts"), report.hosts, "host");
  drawRanking(byId("top-rules"), report.rules, "rule");
}
