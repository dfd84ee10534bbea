// The small parts of every screen. A string only ever becomes a text node, and the page's policy forbids any other way.

import { h } from "preact";
import { state } from "./state.js";

/** @import {Failure} from "./link.js" */
/** @typedef {import("preact").AllHTMLAttributes<any> & {key?: unknown}} Props */

/**
 * `el("li.job.wide", { onClick }, "text", child)`.
 * @param {string} kind
 * @param {Props | Child} [first]
 * @param {Child[]} children
 * @returns {import("preact").VNode<any>}
 */
export function el(kind, first, ...children) {
  const [tag, ...classes] = kind.split(".");
  const hasProps = first?.constructor === Object;
  const props = { class: classes.join(" ").trim() || undefined, .../** @type {object} */ (hasProps ? first : {}) };
  return h(tag, props, ...(hasProps ? children : [first, ...children]));
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return seconds < 10 ? "<10s" : `${Math.floor(seconds / 10)}0s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 2 * 86400 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86400)}d`;
}

/** @param {string | null | undefined} time */
const age = (time) =>
  time && el("time", { dateTime: time }, duration((Date.now() + state.skew - Date.parse(time)) / 1000));

/** A state has a mark and a word beside its colour. @param {{category: string, mark?: string, word: string, since?: string | null}} row */
export const badge = ({ category, mark, word, since }) =>
  el(`span.badge.${category}`, mark && el("b", { "aria-hidden": true }, mark), word, " ", age(since));

/** @param {number} share @param {string} label */
export const meter = (share, label) =>
  el("span.meter", { role: "img", "aria-label": label }, el("i", { style: { width: `${Math.round(100 * share)}%` } }));

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {Array<string | null | false | undefined>} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" \u00b7 ");

/** One of our own messages, which have commands between backticks. @param {string} text */
export const prose = (text) => text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));

/** It may start with a host's name, so its first letter stays as it is. @param {Failure} failure */
export const explain = ({ message, hint }) => `${message.replace(/\.$/, "")}. ${hint ?? ""}`.trim();

/** @param {Child[]} text */
export const empty = (...text) => el("p.empty", ...text);

/** @param {string | false | null | undefined} text */
export const warning = (text) => text && el("p.warning", prose(text));

/** @param {string[]} hosts */
export const uncovered = (hosts) =>
  warning(hosts.length > 0 && `Not covered, as they could not be asked: ${hosts.join(", ")}`);

/** Says that a call is under way, or why its result is missing or old. @param {{result?: unknown, failure?: Failure}} got @param {string} doing */
export function progress({ result, failure }, doing) {
  if (result !== undefined)
    return warning(state.connection > 0 && failure && `This may be out of date: ${explain(failure)}`);
  return empty(
    !state.connection ? "This will be read once the page is connected." : failure ? prose(explain(failure)) : doing,
  );
}

/** Links of which one is the current. @param {string} label @param {Array<[string, string, boolean] | false>} choices Each has its text and its address. */
export const tabs = (label, choices) =>
  el(
    "nav.tabs",
    { "aria-label": label },
    choices.map((each) => each && el("a", { href: each[1], "aria-current": each[2] && "page" }, each[0])),
  );

/** A name is never cut short, as two may differ only at their ends. @param {string} name @param {Child} status @param {Child[]} rest */
export const heading = (name, status, ...rest) => el("div.heading", el("h2", name), status, ...rest);

/** A part that scrolls, which the keyboard can reach. @param {string} kind @param {Child[]} children */
export const scrolling = (kind, ...children) => el(`div.scroll.${kind}`, { tabIndex: 0 }, ...children);
