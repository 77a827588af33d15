// The policy in force.

import { get, link } from "./api.js";
import { byId, code, copyButton, empty, facts, h, redraw } from "./dom.js";
import { fullTime } from "./format.js";

function describe({ file, hash, loaded, error, source, truncated, agreed }) {
  if (!link.status.has_proxy) return empty("Each run has a policy of its own", "To see the one for a project, run this there:", code("egressguard run --explain"));
  if (!hash) return empty("No worker is running", "The policy appears here once one has started.");
  const text = h("pre.source", { copied: source, tabIndex: 0, ariaLabel: "The policy's text" }, source);
  return [
    error && h("div.card.failed", h("h2", "The last reload failed"), h("pre", error), h("p", "The policy below stays in force. Fix the file and it is loaded again.")),
    h(
      "div.card",
      h("div.bar", h("h2", "The policy in force"), !truncated && copyButton(text)),
      facts({ File: file ? [code(file), link.status.is_run && [" (", code("egressguard run --explain"), " shows all of its layers)"]] : ["None: this is the built-in policy. Write one with ", code("egressguard init my-agent -o policy.yaml"), " and start with ", code("--policy policy.yaml")], Hash: code(hash), Loaded: fullTime(loaded), Workers: !agreed && h("span.trouble", "Some have not loaded it yet") }),
      text,
      truncated && h("p.muted", "Only the start of a policy this long is shown."),
    ),
  ];
}

export const policy = {
  open() {},
  async refresh() {
    const current = await get("policy");
    redraw(byId("policy"), current, () => describe(current));
  },
  keys: {},
};
