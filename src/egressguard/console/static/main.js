// Signing in, choosing the view, polling, and the keyboard.

import { command, forgetToken, get, keepToken, link, token } from "./api.js";
import { approvals } from "./approvals.js";
import { detail } from "./detail.js";
import { address, byId, code, fill, h, here, redraw, route } from "./dom.js";
import { clock, fullTime } from "./format.js";
import { notify } from "./notify.js";
import { policy } from "./policy.js";
import { sessions } from "./sessions.js";
import { traffic } from "./traffic.js";

const POLL_MS = 1000;
const VIEWS = new Map(Object.entries({ approvals, traffic, sessions, policy }));
const TROUBLES = { workers: "No worker is running", store: "The store can't be reached", audit_log: "The audit log can't be written" };

let view = null;
let round = 0;
let timer;
let lastAnswer = null;

function display(name) {
  for (const id of [...VIEWS.keys(), "sign-in"]) byId(id).hidden = id !== name;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash.split("?")[0] === `#${name}` ? "page" : null;
    // A tab leads back to its view's filters.
    if (tab.ariaCurrent && name !== "approvals") tab.href = here({ decision: null });
  }
  document.body.classList.toggle("signed-out", name === "sign-in");
}

function navigate() {
  if (location.hash.startsWith("#token=")) {
    keepToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", location.pathname + (sessionStorage.getItem("view") ?? ""));
  }
  const [name, parameters] = address();
  sessionStorage.setItem("view", location.hash);
  const last = view;
  if (last) last.scrolled = scrollY;
  view = token() ? VIEWS.get(name) : null;
  byId("confirm").close();
  display(token() ? name : "sign-in");
  if (view !== last) scrollTo(0, view?.scrolled ?? 0);
  view?.open(parameters, view !== last);
  detail.open(view && parameters.decision);
  poll();
}

/** Such a link sees the traffic and the approvals of some users or roles, and no list of sessions. */
const isConfined = ({ reviewer }) => reviewer.users.length + reviewer.roles.length > 0;

function drawStatus(status) {
  const waiting = status.pending_approvals;
  document.title = waiting ? `(${waiting}) egressguard` : "egressguard";
  redraw(byId("waiting"), waiting, () => waiting ?? "?");
  byId("waiting").classList.toggle("some", waiting > 0);
  const troubles = Object.keys(TROUBLES).filter((check) => !status.checks[check]).map((check) => TROUBLES[check]);
  if (status.policy.error && view !== policy) troubles.push("The policy's last reload failed: see Policy");
  if (status.webhook_failure) troubles.push(`The webhook is failing: ${status.webhook_failure}`);
  const { name, read_only: readOnly, expires } = status.reviewer;
  document.body.classList.toggle("read-only", readOnly);
  document.querySelector('nav a[href^="#sessions"]').hidden = isConfined(status);
  redraw(byId("reviewer"), status.reviewer, () => h("span", { title: expires ? `Until ${fullTime(expires)}` : "" }, "Signed in as ", h("b", name || "the admin"), readOnly && " (read-only)"));
  drawHealth(troubles.length || status.policy.error ? "Needs attention" : "Running");
  return troubles;
}

function drawHealth(label) {
  redraw(byId("health"), label, () => [h(label === "Running" ? "i.dot.good" : "i.dot.bad"), label]);
}

function firstView(status) {
  if (status.pending_approvals || !status.has_log) return "#approvals";
  return status.has_proxy ? "#traffic" : "#sessions";
}

async function poll() {
  clearTimeout(timer);
  const mine = ++round;
  let troubles = [];
  if (!token()) return;
  try {
    const status = await get("status");
    if (mine !== round) return;
    Object.assign(link, { status, serverAhead: status.now - Date.now() / 1000 });
    troubles = drawStatus(status);
    notify(status);
    if (!view) return location.replace(firstView(status));
    if (view === sessions && isConfined(status)) return location.replace(route("traffic", { session: address()[1].session }));
    if (!document.hidden) await Promise.all([view.refresh(status), detail.refresh()]);
    lastAnswer = Date.now() / 1000;
    link.isStale = false;
  } catch (error) {
    if (mine !== round) return;
    if (error.status === 401) return askAgain(error);
    const hasEnded = error.status === 0 && link.status?.is_run;
    if (error.status === 0) drawHealth(hasEnded ? "Ended" : "Offline");
    link.isStale = true;
    if (hasEnded) troubles.push(`This run has ended. To go on reading it: ${command("console")}`);
    else troubles.push(`Not up to date${lastAnswer ? ` since ${clock(lastAnswer)}` : ""}: ${error.message}`);
  }
  if (mine !== round) return;
  view?.feed?.drawSign();
  redraw(byId("notice"), troubles, () => troubles.map((trouble) => h("p", trouble)));
  timer = setTimeout(poll, POLL_MS);
}

function askAgain({ message }) {
  forgetToken();
  redraw(byId("notice"), [], () => []);
  const why = message.includes("expired") ? "That link has expired." : "That token was not accepted.";
  fill(byId("sign-in-why"), h("span.trouble", why), " Use the link that ", code("egressguard"), " printed as it started, or one from ", code("egressguard token --reviewer NAME"), ".");
  navigate();
}

function signIn(text) {
  offers.clear();
  drawOffers();
  keepToken(text.split("#token=").at(-1));
  navigate();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(event.target.token.value);
  event.target.reset();
};

// A link from the webhook opens a tab with no token. The console's other tabs offer theirs, and the person chooses.
const tabs = new BroadcastChannel("sign-in");
const offers = new Map();

function drawOffers() {
  const button = ([offered, { name, read_only: readOnly }]) => h("button", { type: "button", onclick: () => signIn(offered) }, `Continue as ${name || "the admin"}`, readOnly && " (read-only)");
  fill(byId("offers"), [...offers].map(button));
}

function signOut() {
  forgetToken();
  location.reload(); // so that nothing of what was shown stays in the page
}

tabs.onmessage = ({ data: { offered, reviewer, ended } }) => {
  if (ended) offers.delete(ended);
  if (ended && ended === token()) signOut();
  if (offered && !token()) offers.set(offered, reviewer);
  if (!ended && !offered && token() && link.status) tabs.postMessage({ offered: token(), reviewer: link.status.reviewer });
  drawOffers();
};

byId("sign-out").onclick = () => {
  tabs.postMessage({ ended: token() });
  signOut();
};

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") return document.activeElement.blur();
  if (!view || !byId("use-keys").checked || event.target.matches("input:not([type=checkbox]), #filters select, #queue-session")) return;
  const name = !event.target.matches("select") && [...VIEWS.keys()][Number(event.key) - 1];
  const act = name ? () => document.querySelector(`nav a[href^="#${name}"]`).click() : event.key === "?" ? () => byId("keys").showModal() : view.keys[event.key];
  if (!act) return;
  event.preventDefault();
  if (!event.repeat || "jk".includes(event.key)) act();
}

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector("[data-close]").onclick = () => dialog.close();
  dialog.setAttribute("closedby", "any");
}
byId("show-keys").onclick = () => byId("keys").showModal();
byId("use-keys").checked = localStorage.getItem("shortcuts") !== "off";
byId("use-keys").onchange = (event) => localStorage.setItem("shortcuts", event.target.checked ? "on" : "off");
addEventListener("keydown", onKey);
addEventListener("hashchange", navigate);
addEventListener("poll", poll);
document.addEventListener("visibilitychange", poll);
navigate();
if (!token()) tabs.postMessage({});
