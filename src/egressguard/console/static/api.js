// Calls to the admin API. The token lives in this tab's session storage, never in a cookie.

const TIMEOUT_MS = 15000;
const MAX_PAGE = 500;

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = () => sessionStorage.getItem("token");
export const keepToken = (text) => sessionStorage.setItem("token", text.replace(/[^!-~]/g, ""));
export const forgetToken = () => sessionStorage.removeItem("token");

/** The last status, and whether the last poll failed. */
export const link = { status: null, isStale: false, serverAhead: 0 };
export const now = () => Date.now() / 1000 + link.serverAhead;
export const command = (words) => `egressguard ${words} ${link.status.state_option}`;

async function send(path, parameters, options) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const headers = { Authorization: `Bearer ${token()}`, ...options.headers };
  const response = await fetch(`api/v1/${path}?${query}`, { ...options, headers }).catch(unreachable);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error ?? `the console answered ${response.status}`);
}

function unreachable() {
  throw new ApiError(0, "the console can't be reached");
}

async function call(path, parameters, options) {
  return (await send(path, parameters, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) })).json().catch(unreachable);
}

export const get = (path, parameters = {}) => call(path, parameters);
export const post = (path, body = {}) => call(path, {}, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
export const getFile = async (path, parameters) => (await send(path, parameters, {})).blob().catch(unreachable);

/** The newest `wanted` matches, over as many bounded calls as `calls` allows. */
export async function findDecisions(filters, wanted, calls, isWanted = () => true) {
  let page = await get("decisions", { ...filters, limit: Math.min(wanted, MAX_PAGE) });
  while (page.older && page.decisions.length < wanted && --calls > 0 && isWanted()) {
    const more = await get("decisions", { ...filters, before: page.older, limit: Math.min(wanted - page.decisions.length, MAX_PAGE) });
    page = { ...more, newest: page.newest, decisions: [...page.decisions, ...more.decisions] };
  }
  return page;
}
