// Who used what: the table of `egressguard report`.

import { get } from "./api.js";
import { byId, h, redraw, sessionLink } from "./dom.js";
import { dollars, number, plural, shortened } from "./format.js";

const COLUMNS = { cost: "Cost", requests: "Requests", refused: "Refused", tool_calls: "Tool calls", input_tokens: "Tokens in", output_tokens: "Tokens out" };

function table(by, { rows, count, total, is_whole: isWhole }) {
  const line = (name, row) => h("tr", h("th", name), Object.keys(COLUMNS).map((column) => h("td", (column === "cost" ? dollars : number)(row[column]))));
  const nameOf = (row) => (by === "session" ? sessionLink(row.session) : shortened(row[by])) || h("span.muted", `no ${by}`);
  return [
    h("table", h("thead", h("tr", h("th"), Object.values(COLUMNS).map((title) => h("th", title)))), h("tbody", rows.map((row) => line(nameOf(row), row))), h("tfoot", line("Total", total))),
    count > rows.length && h("p.muted", `The total also covers ${plural(count - rows.length, "cheaper row")}.`),
    !isWhole && h("p.muted", "Reading the rest of the log…"),
  ];
}

export async function drawUsage() {
  const [by, days, start] = [byId("usage-by").value, byId("usage-days").value, new Date()];
  start.setHours(-24 * (days - 1), 0, 0, 0);
  const report = await get("sessions/usage", { by, since: days && start.toISOString() });
  redraw(byId("usage-table"), [by, report], () => table(by, report));
}

byId("usage").onchange = () => dispatchEvent(new Event("poll"));
