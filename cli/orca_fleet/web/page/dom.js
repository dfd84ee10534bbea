// Elements, times and messages. A string becomes a text node here, and the page's policy forbids any other way.

const TOAST_MS = 4000, FAILURE_MS = 10_000;
// The gateway's clock less ours. A phone's may be off.
let skew = 0;

export const byId = (id) => document.getElementById(id);
const present = (children) => children.flat().filter((child) => child || child === 0);

/** `el("li.job.wide", { onclick }, "text", child)`. Children that are false, null or empty are left out. */
export function el(kind, ...rest) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  element.append(...present(rest));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Keeps an element for each item, and makes it again only when the item differs, so that a tap or a draft is not lost. */
export function keyed(parent, make) {
  let kept = new Map();
  return (items, keyOf) => {
    const next = new Map();
    for (const item of items) {
      const facts = JSON.stringify(item), old = kept.get(keyOf(item));
      next.set(keyOf(item), old?.facts === facts ? old : { facts, element: make(item) });
    }
    for (const [key, old] of kept) if (next.get(key) !== old) old.element.remove();
    let cursor = parent.firstChild;
    for (const { element } of next.values()) {
      if (element === cursor) cursor = cursor.nextSibling;
      else parent.insertBefore(element, cursor);
    }
    kept = next;
  };
}

/** Applies pairs of a key and its row, or null for one that has gone. Says whether anything may differ. */
export function merge(rows, pairs, { first }) {
  if (first) rows.clear();
  for (const [key, row] of pairs) row ? rows.set(key, row) : rows.delete(key);
  return first || pairs.length > 0;
}

/** Compares rows by their `order`, a list. */
export function inOrder({ order }, { order: other }) {
  const at = order.findIndex((each, index) => each !== other[index]);
  return at < 0 ? 0 : order[at] < other[at] ? -1 : 1;
}

/** Buttons of which one is chosen. `choose` on the result picks one without a tap. */
export function tabs(parent, labels, onChoice) {
  const buttons = Object.entries(labels).map(([name, label]) => el("button", { name, onclick: () => choose(name, true) }, label));
  function choose(name, tapped = false) {
    for (const button of buttons) button.ariaPressed = String(button.name === name);
    onChoice(name, { tapped });
  }
  fill(parent, buttons);
  return Object.assign(parent, { choose });
}

export function setClock(seconds) {
  skew = 1000 * seconds - Date.now();
}

export const gatewayTime = (ours) => new Date(ours + skew).toISOString();

function ageOf(time) {
  const seconds = Math.floor((Date.now() + skew - Date.parse(time)) / 1000);
  if (seconds < 60) return seconds < 10 ? "<10s" : `${Math.floor(seconds / 10)}0s`;
  const [unit, size] = [["d", 86400], ["h", 3600]].find(([, size]) => seconds >= 2 * size) ?? ["m", 60];
  return `${Math.floor(seconds / size)}${unit}`;
}

export const age = (time) => time && el("time", { dateTime: time, title: new Date(time).toLocaleString() }, ageOf(time));

export function tick() {
  for (const each of document.querySelectorAll("time")) setText(each, ageOf(each.dateTime));
}

export function meter(share, label) {
  const level = el("i");
  level.style.width = `${Math.round(100 * share)}%`;
  return el("span.meter", { role: "img", ariaLabel: label }, level);
}

export const explain = (failure) => [`${failure.message[0].toUpperCase()}${failure.message.slice(1)}.`, failure.hint].join(" ");

export function toast(text, failed = false) {
  const element = el(failed ? "p.failure" : "p", { onclick: () => element.remove() }, text);
  byId("toasts").append(element);
  setTimeout(() => element.remove(), failed ? FAILURE_MS : TOAST_MS);
}
