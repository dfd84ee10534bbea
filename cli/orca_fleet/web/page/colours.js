// Code as pieces of text, each with its classes: for its syntax, and for being a changed word.

import { onDemand } from "./hooks.js";
import { el } from "./view.js";

/** @typedef {{text: string, classes: string}} Piece */

export const highlighter = onDemand(async () => (await import("highlight.js")).default);
export const wordDiffer = onDemand(() => import("diff").then(() => Diff));

// Past these, colouring would hold a phone up. A longer line is most likely minified.
const MOST_CHARACTERS = 100_000;
const LONGEST_LINE = 500;
const WORD_LIMITS = { maxEditLength: 200, timeout: 20 };
// Lines that have less than this share in common are two lines, and not two versions of one.
const LEAST_IN_COMMON = 0.3;
/** @type {Record<string, string>} */
const ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

/**
 * The library's answer is HTML, of spans alone. It is taken apart here, and never given to the browser.
 * @param {string[]} lines
 * @param {string} language A name or a file's extension.
 * @returns {Piece[][]}
 */
export function coloured(lines, language) {
  const library = highlighter();
  const code = lines.map((line) => (line.length > LONGEST_LINE ? "" : line)).join("\n");
  const isKnown = library?.getLanguage(language) && code.length <= MOST_CHARACTERS;
  const html = isKnown && library ? library.highlight(code, { language, ignoreIllegals: true }).value : "";
  /** @type {Piece[][]} */
  const found = [[]];
  const open = [];
  for (const [part, classes] of html.matchAll(/<span class="([^"]*)">|<\/span>|\n|[^<\n]+/g)) {
    if (classes !== undefined) open.push(classes);
    else if (part === "</span>") open.pop();
    else if (part === "\n") found.push([]);
    else found.at(-1)?.push({ text: part.replace(/&#?\w+;/g, (each) => ESCAPES[each]), classes: open.at(-1) ?? "" });
  }
  // What is shown is the line itself, whatever the library has made of it.
  const isSame = (/** @type {number} */ at) => found[at]?.map(({ text }) => text).join("") === lines[at];
  return lines.map((text, at) => (isSame(at) ? found[at] : [{ text, classes: "" }]));
}

/**
 * Where two versions of a line differ: for each, pairs of a start and an end.
 * @param {string} before
 * @param {string} after
 * @returns {[number[][], number[][]]}
 */
export function changedWords(before, after) {
  const parts = wordDiffer()?.diffWordsWithSpace(before, after, WORD_LIMITS) ?? [];
  /** @type {[number[][], number[][]]} */
  const ranges = [[], []];
  const ends = [0, 0];
  let common = 0;
  for (const { value, added, removed } of parts) {
    for (const side of added ? [1] : removed ? [0] : [0, 1]) {
      if (added || removed) ranges[side].push([ends[side], ends[side] + value.length]);
      ends[side] += value.length;
    }
    if (!added && !removed) common += value.trim().length;
  }
  return common < LEAST_IN_COMMON * Math.min(before.trim().length, after.trim().length) ? [[], []] : ranges;
}

/** @param {Piece[]} pieces @param {number[][]} [ranges] These are marked. @returns {Child} */
export function painted(pieces, ranges = []) {
  let offset = 0;
  return pieces.map(({ text, classes }) => {
    const plain = (/** @type {string} */ part) => (classes && part ? el(`span.${classes}`, part) : part);
    const parts = [];
    let at = 0;
    for (const range of ranges) {
      const [start, end] = range.map((each) => Math.min(text.length, Math.max(0, each - offset)));
      if (start === end) continue;
      parts.push(plain(text.slice(at, start)), el("mark", text.slice(start, end)));
      at = end;
    }
    offset += text.length;
    return [...parts, plain(text.slice(at))];
  });
}
