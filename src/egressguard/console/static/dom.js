// Every string reaches the page through here: as text, with the characters that could hide or reorder it spelled out.

const HIDDEN = /([\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
const SPACES = { "\n": { className: "newline muted", textContent: " ↵ " }, "\t": { className: "muted", textContent: " ⇥ " } };

export const byId = (id) => document.getElementById(id);

function visible(text, keepsLines) {
  return text.replaceAll("\r\n", "\n").split(HIDDEN).map((part, index) => {
    if (index % 2 === 0 || (keepsLines && "\n\t".includes(part))) return part;
    if (part in SPACES) return Object.assign(document.createElement("span"), SPACES[part]);
    const mark = document.createElement("span");
    mark.className = "unseen";
    mark.title = "An invisible character";
    mark.textContent = `U+${part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
    return mark;
  });
}

export function fill(element, ...children) {
  const nodes = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) nodes.append(child);
    else if (child || child === 0) visible(String(child), ["PRE", "INS", "DEL"].includes(element.tagName)).forEach((part) => nodes.append(part));
  }
  element.replaceChildren(nodes);
  return element;
}

/** `h("a.muted", {href}, "text")`; the properties may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

/** Redraws only when `state` differs from last time, so that focus and selected text survive a refresh. */
export function redraw(element, state, draw) {
  const key = JSON.stringify(state);
  if (element.drawn !== key) fill(element, draw());
  element.drawn = key;
}

/** Like `fill`, but leaves in place the nodes that stay, since laying out a long list anew is slow. */
export function place(element, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...element.childNodes]) if (!wanted.has(child)) child.remove();
  let next = element.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else element.insertBefore(node, next);
  }
}

/** True while the pointer or the keyboard is on the element, which must then keep still. */
export function isInUse(element) {
  const pointed = matchMedia("(hover: hover)").matches && element.matches(":hover");
  return pointed || element.querySelector(":focus-visible") !== null;
}

export function facts(pairs) {
  const rows = Object.entries(pairs).filter(([, value]) => value);
  return h("dl.facts", rows.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export const code = (text) => (text ? h("code", String(text)) : null);

/** A text, with the lines after its first hunk's head coloured as a diff's. `inside` may mark up each piece. */
export function withDiff(text, inside = (piece) => piece) {
  const start = text.search(/^(@@|\*\*\* Begin Patch)/m);
  if (start < 0) return inside(text);
  const runs = text.slice(start).split(/((?:^\+(?!\+\+ ).*\n?)+|(?:^-(?!-- ).*\n?)+)/m);
  return [inside(text.slice(0, start)), runs.map((run, index) => (index % 2 ? h(run[0] === "+" ? "ins" : "del", inside(run)) : inside(run)))];
}

export const route = (view, parameters) => `#${view}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
export const sessionLink = (session) => (session ? h("a", { href: route("sessions", { session }) }, code(session)) : null);
export const speak = (message) => fill(byId("spoken"), message);

/** The view that the address names, and its parameters. */
export function address() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  return [view, Object.fromEntries(new URLSearchParams(query))];
}

export function here(changes) {
  const [view, parameters] = address();
  return route(view, { ...parameters, ...changes });
}

export const empty = (title, ...paragraphs) => h("div.empty", h("h2", title), paragraphs.filter(Boolean).map((paragraph) => h("p", paragraph)));

export function save(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** Resolves to whether the person went on. With no `label` it only tells. */
export function confirmFirst(title, body, label) {
  const dialog = byId("confirm");
  fill(byId("confirm-title"), title);
  fill(byId("confirm-body"), body);
  Object.assign(fill(byId("go-on"), label), { hidden: !label, onclick: () => dialog.close("yes") });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export const tellFailure = (error) => confirmFirst("That was not confirmed", h("p.trouble", error.message));

export function copyButton(source, label = "Copy") {
  const button = h("button", label);
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(source.copied);
      fill(button, "Copied");
    } catch {
      // Browsers keep the clipboard from a page on plain HTTP, unless it is on loopback.
      source.closest("details")?.setAttribute("open", "");
      getSelection().selectAllChildren(source);
      fill(button, "Selected: now copy it");
    }
  };
  return button;
}
