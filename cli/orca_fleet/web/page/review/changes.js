// The diff of a job, a task or a plan, or between two jobs: its files first, and then each of them. It follows the work.

import { h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { hostContacts, useCall, useTicks } from "../hooks.js";
import { replace, withQuery } from "../routes.js";
import { maySteer } from "../state.js";
import { count, el, empty, progress, tabs, warning } from "../view.js";
import { markReviewed, Review } from "./comments.js";
import { File, fileId, fileName, lineCounts } from "./file.js";

// The list shows so many files until it is asked for all. Below it they are added in pages.
const FIRST_LISTED = 20;
const PAGE = 50;
// Files change without a word while a job runs.
const FOLLOW_SECONDS = 5;
const RESTING = ["done", "waiting", "blocked"];

/**
 * @typedef {object} Reading
 * @property {boolean} isSince
 * @property {Map<string, string>} versions Of each file, when this view was first shown.
 * @property {Map<string, string>} seen Likewise, or when it was last in view.
 * @property {string} mark
 */

/** @param {Api.FileRow} file */
const version = (file) => JSON.stringify([file.blobs, file.notes]);

/** @param {Api.ChangeList} list @param {boolean} isWhole @param {() => void} showAll @param {(path: string) => void} choose */
function fileList({ files, count: total }, isWhole, showAll, choose) {
  const listed = isWhole ? files : files.slice(0, FIRST_LISTED);
  const row = (/** @type {Api.FileRow} */ file) =>
    el(
      "li",
      { key: file.path },
      el(
        "button",
        { onClick: () => choose(file.path) },
        fileName(file),
        el("small", file.folded || file.status),
        lineCounts(file),
      ),
    );
  return [
    el(
      "ul.card.file-list",
      listed.map(row),
      listed.length < files.length &&
        el("li", el("button.all", { onClick: showAll }, `List all ${files.length} files`)),
    ),
    warning(
      total > files.length &&
        `${count(total - files.length, "more file")} are not listed: \`orca-fleet diff\` has them.`,
    ),
  ];
}

/**
 * @param {object} props
 * @param {string} props.subject
 * @param {import("../routes.js").Route} props.route
 * @param {Api.JobRow} [props.job] The job that is still changing it, and that takes comments.
 * @param {string} [props.other]
 * @param {string} [props.note]
 * @param {unknown} [props.version] Changes when the work may have.
 */
export function Changes({ subject, route, job, other, note, version: outer }) {
  const isSince = route.query.since === "review" && !other;
  const ticks = useTicks(job?.verdict === "live" && !RESTING.includes(job.category) ? FOLLOW_SECONDS : 0);
  const triggers = [job?.word, job?.since, ticks, outer, hostContacts()];
  const got = useCall("changes", { subject, other, since_review: isSince, first: true }, ...triggers);
  const list = got.result;
  const files = list?.files ?? [];
  const [isWhole, setWhole] = useState(false);
  const [limit, setLimit] = useState(PAGE);
  const [jumps, setJumps] = useState(0);
  const view = useRef(/** @type {HTMLElement | null} */ (null));

  const first = useRef(/** @type {Reading | null} */ (null));
  if (list && first.current?.isSince !== isSince) {
    const versions = new Map(files.map((file) => [file.path, version(file)]));
    first.current = { isSince, versions, seen: new Map(versions), mark: list.mark };
  }
  // A file that has changed out of view has not been reviewed, so the review is then of the work before that.
  const seenMark = () => {
    const reading = first.current;
    if (reading && list && files.every((file) => reading.seen.get(file.path) === version(file)))
      reading.mark = list.mark;
    return reading?.mark ?? "";
  };
  useLayoutEffect(() => void seenMark(), [list]);

  const chosen = route.query.file ?? "";
  const shown = files.slice(0, Math.max(limit, files.findIndex(({ path }) => path === chosen) + PAGE / 2));
  useLayoutEffect(() => {
    if (chosen) document.getElementById(fileId(chosen))?.scrollIntoView();
  }, [Boolean(list), jumps]);
  const choose = (/** @type {string} */ path) => {
    replace(withQuery(route, { file: path }));
    setJumps(jumps + 1);
  };

  const review = job?.takes_prompts && maySteer() ? new Review(job) : undefined;
  const reviewed = () => {
    first.current = null;
    got.again();
  };
  const elsewhere = review?.comments.filter(({ path }) => !shown.some((file) => file.path === path)) ?? [];
  const section = (/** @type {Api.FileRow} */ file, /** @type {number} */ at) =>
    h(File, {
      key: `${isSince} ${file.path}`,
      file,
      given: at === 0 ? (list?.first ?? null) : null,
      isChosen: file.path === chosen,
      isUpdated: first.current?.versions.get(file.path) !== version(file),
      seen: () => first.current?.seen.set(file.path, version(file)),
      review,
    });
  const hasText = review?.comments.some(({ text }) => text.trim());
  return [
    el(
      "div.scroll.changes",
      { ref: view, tabIndex: 0 },
      el(
        "div.padded",
        (list?.has_review || isSince) &&
          tabs("Which changes", [
            ["All changes", withQuery(route, { since: "", file: "" }), !isSince],
            ["Since my review", withQuery(route, { since: "review", file: "" }), isSince],
          ]),
        progress(got, "Reading the changes"),
        list && [
          note && el("p.detail", note),
          list.notices.map(warning),
          files.length === 0
            ? empty(
                other
                  ? "They are the same."
                  : isSince && list.has_review
                    ? "Nothing has changed since your review."
                    : "Nothing has changed.",
              )
            : [
                el(
                  "p.summary",
                  el("strong", count(list.count, "file")),
                  " ",
                  lineCounts(list),
                  review && el("small", "Tap a line's number to comment."),
                ),
                fileList(list, isWhole, () => setWhole(true), choose),
              ],
        ],
      ),
      shown.map(section),
      el(
        "div.padded",
        shown.length < files.length &&
          el(
            "button",
            { onClick: () => setLimit(shown.length + PAGE) },
            `${count(files.length - shown.length, "more file")}`,
          ),
        elsewhere.map((comment) => review?.box(comment, false)),
        files.length > 0 &&
          el(
            "div.buttons",
            review && el("button", { onClick: () => review.add() }, "Comment on the whole change"),
            list?.mark && maySteer() && !hasText && markReviewed(seenMark, reviewed),
            el("button", { onClick: () => view.current?.scrollTo(0, 0) }, "To the top"),
          ),
      ),
    ),
    list && review?.bar(seenMark, reviewed),
  ];
}
