// One file of a diff. Its lines are read when it comes into view, and stay until newer ones have come.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { changedWords, coloured, highlighter, painted, wordDiffer } from "../colours.js";
import { useCall } from "../hooks.js";
import { count, el, progress, prose, warning } from "../view.js";
import { indexOf } from "./comments.js";

/** @import {Review} from "./comments.js" */

// As in file_diffs.py.
const FIRST_LINES = 500;
const MOST_LINES = 64_000;
const CONTEXTS = [3, 25];
const LINE_PIXELS = 24;

/** @param {{added: number, removed: number}} counts */
export const lineCounts = ({ added, removed }) =>
  added + removed > 0 &&
  el(
    "span.counts",
    el("span.plus", `+${added.toLocaleString("en")}`),
    " ",
    el("span.minus", `\u2212${removed.toLocaleString("en")}`),
  );

/** @param {string} path */
export const fileId = (path) => `file-${encodeURIComponent(path)}`;

/** @param {Api.FileRow} file */
export const fileName = ({ path, old_path }) => el("span.path", old_path && `${old_path} \u2192 `, path);

/** Each line's code, coloured and with its changed words marked. @param {Api.Line[]} lines @param {string} path */
function paint(lines, path) {
  const language = path.split(/[./]/).at(-1) ?? "";
  /** @type {import("../colours.js").Piece[][]} */
  const pieces = [];
  /** @type {number[][][]} */
  const words = [];
  const starts = lines.flatMap(({ mark }, at) => (mark === "@" ? at : []));
  starts.forEach((start, number) => {
    const hunk = lines.slice(start, starts[number + 1]);
    for (const marks of ["- ", "+ "]) {
      const side = hunk.flatMap(({ mark }, at) => (marks.includes(mark) ? start + at : []));
      const found = coloured(
        side.map((at) => lines[at].text),
        language,
      );
      for (const [index, at] of side.entries()) pieces[at] = found[index];
    }
  });
  const marks = lines.map(({ mark }) => mark).join("");
  for (const { index, 1: removed, 2: note, 3: added } of marks.matchAll(/(?<!-)(-+)(\\?)(\++)/g)) {
    for (let step = 0; step < Math.min(removed.length, added.length); step++) {
      const [one, other] = [index + step, index + removed.length + note.length + step];
      [words[one], words[other]] = changedWords(lines[one].text, lines[other].text);
    }
  }
  return lines.map((line, at) => (pieces[at] ? painted(pieces[at], words[at]) : line.text));
}

/** @param {number | undefined} characters */
const cut = (characters) => characters !== undefined && el("span.cut", `${count(characters, "character")} not shown`);

/** The numbers are one stop for the Tab key, and the arrows go from line to line. @param {KeyboardEvent & {currentTarget: HTMLElement}} event */
function stepFocus(event) {
  const buttons = [...event.currentTarget.querySelectorAll("button.number")];
  const at = buttons.indexOf(/** @type {Element} */ (event.target));
  const next = at >= 0 && buttons[at + ({ ArrowUp: -1, ArrowDown: 1 }[event.key] ?? Number.NaN)];
  if (!(next instanceof HTMLElement)) return;
  event.preventDefault();
  next.focus();
}

/** @param {Api.Line} line @param {Child} code @param {number} at @param {((at: number) => void) | undefined} comment */
function lineView(line, code, at, comment) {
  const { mark, number } = line;
  if (number === undefined) return el("div.hunk", { key: at }, line.text);
  const label = `Comment on ${mark === "-" ? "the removed " : ""}line ${number}`;
  return el(
    `div.code.${mark === "+" ? "added" : mark === "-" ? "removed" : "same"}`,
    { key: at },
    comment
      ? el("button.number", { "aria-label": label, tabIndex: at > 1 ? -1 : 0, onClick: () => comment(at) }, number)
      : el("span.number", number),
    el("span.mark", mark),
    el("span.text", cut(line.before), code, cut(line.after)),
  );
}

/** Whether the element is in view, or soon will be. @param {{current: HTMLElement | null}} ref */
function useIsNear(ref) {
  const [isNear, setNear] = useState(false);
  useLayoutEffect(() => {
    // Nothing above the view is read, as it would grow and push down what is being looked at.
    const options = { root: ref.current?.closest(".scroll"), rootMargin: "-2px 0px 100% 0px" };
    const observer = new IntersectionObserver((entries) => setNear(Boolean(entries.at(-1)?.isIntersecting)), options);
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);
  return isNear;
}

/**
 * @param {object} props
 * @param {Api.FileRow} props.file
 * @param {Api.Hunks | null} props.given Its lines, if they came with the list.
 * @param {boolean} props.isChosen
 * @param {boolean} props.isUpdated It has changed while the diff was open.
 * @param {() => void} props.seen Called while it is in view.
 * @param {Review | undefined} props.review
 */
export function File({ file, given, isChosen, isUpdated, seen, review }) {
  const section = useRef(/** @type {HTMLElement | null} */ (null));
  const isNear = useIsNear(section);
  const [isOpen, setOpen] = useState(!file.folded);
  const [wish, setWish] = useState({ context: CONTEXTS[0], lines: FIRST_LINES, whole_lines: false });
  useLayoutEffect(() => {
    if (isChosen) setOpen(true);
  }, [isChosen]);
  useLayoutEffect(() => {
    if (isNear) seen();
  });

  const fields = file.blobs && { blobs: file.blobs, ...wish };
  const key = JSON.stringify(fields);
  const shown = useRef({ key: given ? key : "", blobs: file.blobs, hunks: given });
  const got = useCall("hunks", isOpen && isNear && shown.current.key !== key ? fields : null);
  if (got.result || !fields) shown.current = { key, blobs: file.blobs, hunks: got.result ?? null };
  const { hunks } = shown.current;
  const lines = hunks?.lines ?? [];
  const [, before = "", after = ""] = shown.current.blobs ?? [];
  const rows = useMemo(() => {
    const code = paint(lines, file.path);
    const comment = review && ((/** @type {number} */ at) => review.add(file.path, { lines, before, after }, at));
    return lines.map((line, at) => lineView(line, code[at], at, comment));
  }, [hunks, hunks && highlighter(), hunks && wordDiffer(), review?.draft.key]);

  const comments = review?.comments.filter(({ path }) => path === file.path) ?? [];
  const places = comments.map((comment) => (isOpen ? indexOf(comment, { lines, before, after }) : -1));
  const boxes = (/** @type {number} */ at) =>
    comments.flatMap((comment, index) => (places[index] === at && review ? review.box(comment, at >= 0) : []));
  const more = (/** @type {string} */ label, /** @type {Partial<typeof wish>} */ changes) =>
    el("button", { onClick: () => setWish({ ...wish, ...changes }) }, label);
  const isStale = String(shown.current.blobs) !== String(file.blobs);
  const height = LINE_PIXELS * Math.min(file.added + file.removed + 4, 40);
  const body = () => [
    file.notes?.map((note) => el("p.note", note)),
    hunks && warning(isStale && got.failure && "These are its lines from before its last change."),
    hunks
      ? el(
          "div.lines",
          { onKeyDown: stepFocus },
          rows.flatMap((row, at) => [row, ...boxes(at)]),
        )
      : fields && el("div", { style: { minHeight: `${height}px` } }, progress(got, "Reading")),
    hunks &&
      (hunks.more > 0 || hunks.too_large) &&
      el(
        "p.cut",
        prose(
          `${count(hunks.more, "more line")}${hunks.too_large ? " at least" : ""} ${hunks.more === 1 ? "is" : "are"} not shown.`,
        ),
      ),
    el(
      "div.buttons",
      hunks && hunks.more > 0 && wish.lines < MOST_LINES && more("Show more", { lines: 2 * wish.lines }),
      !wish.whole_lines &&
        lines.some((line) => line.before || line.after) &&
        more("Show whole lines", { whole_lines: true }),
      hunks &&
        file.blobs?.every(Boolean) &&
        wish.context === CONTEXTS[0] &&
        more("More context", { context: CONTEXTS[1] }),
      review && el("button", { onClick: () => review.add(file.path) }, "Comment on the file"),
    ),
  ];
  return el(
    "div.file",
    { ref: section, id: fileId(file.path) },
    el(
      "button.title",
      { "aria-expanded": isOpen, onClick: () => setOpen(!isOpen) },
      fileName(file),
      el("small", [file.status, file.folded, isUpdated && "updated"].filter(Boolean).join(", ")),
      lineCounts(file),
    ),
    boxes(-1),
    isOpen && body(),
  );
}
