// A list of decisions that follows the log and pages back through it, without ever moving what someone is reading.

import { findDecisions, get, link } from "./api.js";
import { isCount, isUnfinished, row } from "./decision.js";
import { code, empty, fill, h, isInUse, place, redraw } from "./dom.js";
import { clock, number, plural } from "./format.js";

const PAGE = 100;
const MAX_LIVE_ROWS = 500;
const MAX_NEW_ROWS = 2000; // that gather while someone reads; then the list stops following, and says so
const CALLS_PER_SEARCH = 16;

export const rowOf = (record) => (record.row ??= row(record));

export class Feed {
  paused = false;
  others = []; // things with no decision of their own, for `arrange` to place
  #filters = null;
  #search = null;
  #state = null; // of what is drawn

  /** `arrange(records, others)` makes the rows, given the newest first; `whenEmpty()` says why there are none. */
  constructor(parent, { arrange, whenEmpty, newestLast = false }) {
    Object.assign(this, { arrange, whenEmpty, newestLast, rows: h("div.rows"), note: h("span.muted") });
    this.more = h("button", { hidden: true, onclick: () => this.#loadOlder() });
    this.sign = h("button.live", { onclick: () => this.toggle() });
    const [head, foot] = [h("div.bar.head", this.note, this.sign), h("div.foot", this.more)];
    this.scroller = newestLast ? h("div.scroller", foot, this.rows) : document.scrollingElement;
    parent.append(head, ...(newestLast ? [this.scroller] : [this.rows, foot]));
  }

  /** A list that grows at its end moves nothing, so it need not hold still. */
  get #isStill() {
    return this.paused || (!this.newestLast && isInUse(this.rows));
  }

  get #isAtNewest() {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller;
    return this.newestLast ? scrollHeight - scrollTop - clientHeight < 30 : this.rows.getBoundingClientRect().top >= 0;
  }

  show(filters) {
    this.#filters = filters;
    this.#search = null;
    this.more.hidden = true;
    this.#state = null;
    fill(this.rows);
    fill(this.note, "Searching…");
  }

  toggle() {
    if (this.#search?.isBehind) this.#search = null;
    this.paused = Boolean(this.#search) && !this.paused;
    this.drawSign();
  }

  drawSign() {
    const { isBehind, fresh } = this.#search ?? {};
    const state = link.isStale ? "Offline" : isBehind ? "Far behind: jump to the newest" : this.paused ? "Paused" : this.#isStill ? "Holding still" : "Live";
    const label = fresh?.length && !isBehind ? `${state} · ${number(fresh.length)} new` : state;
    this.sign.ariaPressed = this.paused;
    redraw(this.sign, label, () => [h(state === "Live" ? "i.dot.good" : state === "Offline" ? "i.dot.bad" : "i.dot"), label, h("kbd", "p")]);
  }

  async refresh() {
    const search = this.#search;
    if (!search) return this.#start();
    if (!search.records || search.isBusy) return;
    search.isBusy = true;
    await Promise.all([this.#follow(search), this.#learnEndings(search)]).finally(() => (search.isBusy = false));
    if (search !== this.#search) return;
    const isFollowing = !this.#isStill && this.#isAtNewest && !search.hasPaged;
    if (search.isBehind && isFollowing) return this.#start();
    if (!this.#isStill) search.records = [...search.fresh.splice(0), ...search.records];
    if (isFollowing) {
      search.gathered = 0;
      const last = search.records.length > MAX_LIVE_ROWS && search.records[MAX_LIVE_ROWS - 1];
      if (last) Object.assign(search, { records: search.records.slice(0, MAX_LIVE_ROWS), older: last.cursor, reached: last.ts });
    }
    this.#draw();
  }

  async #follow(search) {
    if (search.isBehind) return;
    const page = await findDecisions({ ...this.#filters, after: search.newest }, MAX_NEW_ROWS, CALLS_PER_SEARCH);
    search.gathered += page.decisions.length;
    search.isBehind = Boolean(page.older) || search.gathered > MAX_NEW_ROWS; // never show a gap
    if (!search.isBehind) Object.assign(search, { newest: page.newest, fresh: [...page.decisions, ...search.fresh] });
  }

  async #learnEndings({ records }) {
    const unfinished = records.filter(isUnfinished).sort((a, b) => (a.askedAt ?? 0) - (b.askedAt ?? 0)).slice(0, PAGE);
    if (!unfinished.length) return;
    const { completions } = await get("completions", { cursors: unfinished.map((record) => record.cursor).join() });
    for (const record of unfinished) {
      record.askedAt = Date.now();
      if (completions[record.cursor]) Object.assign(record, { completed: completions[record.cursor], row: null });
    }
  }

  async #start() {
    const search = (this.#search = {});
    try {
      const { decisions, older, reached, newest } = await findDecisions(this.#filters, PAGE, CALLS_PER_SEARCH, () => search === this.#search);
      if (search !== this.#search) return;
      Object.assign(search, { records: decisions, fresh: [], gathered: 0, older, reached, newest });
      this.#draw(true);
    } catch (error) {
      if (search === this.#search) this.#search = null;
      throw error;
    }
  }

  async #loadOlder() {
    const search = this.#search;
    if (!search?.records || search.isPaging) return;
    Object.assign(search, { isPaging: true, hasPaged: true });
    redraw(this.more, null, () => "Searching…");
    try {
      const page = await findDecisions({ ...this.#filters, before: search.older }, PAGE, CALLS_PER_SEARCH, () => search === this.#search);
      Object.assign(search, { records: [...search.records, ...page.decisions], older: page.older, reached: page.reached, isPaging: false });
      if (search === this.#search) this.#draw();
    } catch (error) {
      search.isPaging = false;
      fill(this.note, `Nothing more was loaded: ${error.message}.`);
    }
  }

  #draw(isFirst = false) {
    if (this.rows.matches(":active")) return; // the click would be lost
    const { records, older, reached, isPaging } = this.#search;
    const state = JSON.stringify([records.map((record) => [record.cursor, record.completed !== null]), this.others.map((other) => other.id ?? other.cursor), Boolean(older)]);
    const count = records.reduce((sum, record) => sum + (isCount(record) ? record.count : 1), 0);
    const extent = older ? (reached ? `back to ${clock(reached)}` : "so far") : "in all";
    this.#keepingPlace(isFirst, () => {
      if (state !== this.#state && (records.length || this.others.length)) place(this.rows, this.arrange(records, this.others));
      else if (state !== this.#state) fill(this.rows, !older && this.whenEmpty());
      this.#state = state;
      fill(this.note, `${plural(count, "decision")} ${extent}`);
      if (!isPaging) redraw(this.more, records.length > 0, () => (records.length ? "Load older" : "Search further back"));
      this.more.hidden = !older;
    });
  }

  #keepingPlace(isFirst, draw) {
    const find = (cursor) => cursor && this.all().find((item) => item.cursor === cursor);
    const top = (item) => item.getBoundingClientRect().top;
    const follows = isFirst || this.#isAtNewest;
    const anchor = !follows && this.all().find((item) => top(item) >= Math.max(0, top(this.scroller)));
    const [was, focused] = [anchor && top(anchor), document.activeElement];
    draw();
    if (focused !== document.activeElement) find(focused.cursor)?.focus({ preventScroll: true });
    if (find(anchor?.cursor)) this.scroller.scrollTop += top(find(anchor.cursor)) - was;
    else if (follows && this.newestLast) this.scroller.scrollTop = this.scroller.scrollHeight;
    else if (isFirst && top(this.rows) < 0) this.rows.parentNode.scrollIntoView();
  }

  all() {
    return [...this.rows.querySelectorAll(".row")];
  }
}

export function moveFocus(rows, step) {
  const index = rows.indexOf(document.activeElement);
  rows[index < 0 ? 0 : index + step]?.focus({ focusVisible: true });
}

export function noLog() {
  return empty("There is no log file to read", ["The audit log goes to standard output (", code("--audit-log -"), "), so look for traffic in your log collector. Approvals, the policy and metrics still work here."]);
}
