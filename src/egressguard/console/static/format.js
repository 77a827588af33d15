// Numbers and times as people read them. Times are seconds since the epoch, or RFC 3339 text.

const toDate = (time) => new Date(typeof time === "number" ? time * 1000 : time);

export const number = (value) => value.toLocaleString();
export const dollars = (cost) => (cost > 0 && cost < 0.005 ? "<$0.01" : cost.toLocaleString("en-US", { style: "currency", currency: "USD" }));
export const nounFor = (count, noun) => (count === 1 ? noun : `${noun}s`);
export const plural = (count, noun) => `${number(count)} ${nounFor(count, noun)}`;
export const fullTime = (time) => toDate(time).toLocaleString([], { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

export function clock(time, { seconds = true } = {}) {
  const date = toDate(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  return day + date.toLocaleTimeString([], { timeStyle: seconds ? "medium" : "short", hourCycle: "h23" });
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [large, largeUnit, small, smallUnit] =
    whole < 3600 ? [Math.floor(whole / 60), "min", whole % 60, "s"] : [Math.floor(whole / 3600), "h", Math.floor(whole / 60) % 60, "min"];
  return [large && `${large} ${largeUnit}`, (small || !large) && `${small} ${smallUnit}`].filter(Boolean).join(" ");
}

export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(count || 1) / 3));
  return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
}

export const elapsed = (milliseconds) => (milliseconds < 1000 ? `${Math.round(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(1)} s`);
export const toolName = (tool) => (/^http\.[a-z]+$/.test(tool) ? tool.slice(5).toUpperCase() : tool);
export const shortened = (text) => String(text ?? "").replace(/^(.{300}).+/s, "$1…");
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const scopeName = (scope) => ({ once: "once", session: "for the session" })[scope] ?? `for ${duration(scope)}`;
export const personName = (by) => by?.replace(/^reviewer:/, "").replace(/^console:/, "the admin link at ").replace(/^cli:(.*)/, "$1 (command line)") ?? "someone";
