// The From and To fields of a search. They take local time, and give UTC.

const WRITTEN = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?)?$/;

export function localTime(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "" : new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19).replace("T", " ");
}

/** A day or a minute under To counts to its end. Null for text that is no time. */
export function readTime({ name, value }) {
  if (!value.trim()) return "";
  const isEnd = name === "until";
  const [, day, minute = isEnd ? "23:59" : "00:00", second = isEnd ? ":59" : ":00"] = value.trim().match(WRITTEN) ?? [];
  const date = new Date(`${day}T${minute}${second}${isEnd ? ".999" : ""}`);
  return day && localTime(date).startsWith(day) ? date.toISOString() : null;
}

/** The form's values, or null once it says what is wrong with its times. */
export function readSearch(form) {
  const [since, until] = [readTime(form.since), readTime(form.until)];
  let trouble = "";
  if (since === null || until === null) trouble = "Write a time as 2027-01-31 or 2027-01-31 09:00.";
  else if (since && until && since > until) trouble = "From is later than To.";
  form.querySelector(".trouble").textContent = trouble;
  if (trouble) return null;
  return { ...Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()])), since, until };
}
