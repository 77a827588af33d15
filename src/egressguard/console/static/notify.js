// Desktop notifications of new approvals, for someone whose console is out of sight.

import { byId, fill, route } from "./dom.js";
import { plural } from "./format.js";

const button = byId("notify");
const isOffered = "Notification" in window && isSecureContext;
const isOn = () => isOffered && Notification.permission === "granted" && localStorage.getItem("notify") === "on";
let latest = null;

function draw() {
  button.hidden = !isOffered;
  button.ariaPressed = isOn();
  fill(button, isOn() ? "Notifying" : isOffered && Notification.permission === "denied" ? "Notifications are blocked" : "Notify me");
}

button.onclick = async () => {
  localStorage.setItem("notify", !isOn() && (await Notification.requestPermission()) === "granted" ? "on" : "off");
  draw();
};
draw();

/** It quotes nothing of the request: a notification shows on a locked screen, and some desktops read it as markup. */
export function notify({ newest_approval: newest, pending_approvals: count, now }) {
  latest ??= now;
  if (!newest || newest.created <= latest) return;
  latest = newest.created;
  if (!isOn() || (document.hasFocus() && !byId("approvals").hidden)) return;
  const notice = new Notification("egressguard", { body: `${plural(count, "request")} waiting for approval`, tag: "approvals", renotify: true });
  notice.onclick = () => {
    focus();
    location.hash = route("approvals", { id: newest.id });
  };
}
