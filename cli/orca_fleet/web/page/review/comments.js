// A review's comments, which are a draft until they go to the agent as one prompt.

import { h } from "preact";
import { randomId } from "../bytes.js";
import { Action, TextBox, trouble } from "../controls.js";
import { Draft } from "../drafts.js";
import { link } from "../link.js";
import { toast, update } from "../state.js";
import { count, el } from "../view.js";

/**
 * @typedef {object} Anchor
 * @property {string} blob The version of the file in which the line has its number.
 * @property {string} around The lines before and after it.
 * @property {string} mark
 */
/** @typedef {Api.Comment & Anchor & {id: string}} Comment */
/** @typedef {{lines: Api.Line[], before: string, after: string}} Shown */

// The agent is shown no more of a line.
const CODE_LIMIT = 300;

/** The comment that has just been made, whose box takes the keyboard. */
let newest = "";
/** By id: the number that a comment's line has now. @type {Map<string, number>} */
const linesNow = new Map();

/** @param {Shown} shown @param {number} at @returns {Anchor} */
function anchor({ lines, before, after }, at) {
  const { mark } = lines[at];
  const around = [at - 1, at + 1].map((each) => lines[each]?.text.slice(0, CODE_LIMIT)).join("\n");
  return { blob: mark === "-" ? before : after, around, mark };
}

/**
 * The index of the comment's line, or -1. Once the file has changed, that is a line with the same code and the same
 * neighbours, or else the only changed line with that code.
 * @param {Comment} comment
 * @param {Shown} shown
 */
export function indexOf(comment, shown) {
  const { lines } = shown;
  const distance = (/** @type {number} */ at) => Math.abs((lines[at].number ?? 0) - comment.line);
  const marks = comment.removed ? "-" : "+ ";
  const alike = lines.flatMap(({ mark, text }, at) =>
    comment.line && marks.includes(mark) && text.slice(0, CODE_LIMIT) === comment.code ? at : [],
  );
  const changed = alike.filter((at) => comment.mark !== " " && lines[at].mark === comment.mark);
  const fitting = alike.filter((at) => anchor(shown, at).around === comment.around);
  const [found = -1] =
    comment.blob === (comment.removed ? shown.before : shown.after)
      ? alike.filter((at) => distance(at) === 0)
      : [...fitting.sort((one, other) => distance(one) - distance(other)), ...(changed.length === 1 ? changed : [])];
  linesNow.set(comment.id, lines[found]?.number ?? comment.line);
  return found;
}

export class Review {
  /** @param {Api.JobRow} job */
  constructor(job) {
    this.job = job;
    this.draft = new Draft(`review ${job.name}`, { comments: /** @type {Comment[]} */ ([]) });
  }

  get comments() {
    return this.draft.value.comments;
  }

  /** With no path it is about the whole change, and with no line the whole file. @param {string} [path] @param {Shown} [shown] */
  add(path = "", shown = { lines: [{ mark: "", text: "" }], before: "", after: "" }, at = 0) {
    if (this.draft.isSending) return;
    newest = randomId();
    const { number = 0, mark, text } = shown.lines[at];
    const place = { path, line: number, removed: mark === "-", code: text.slice(0, CODE_LIMIT), ...anchor(shown, at) };
    // An empty box was a stray tap, or the first tap of two.
    this.draft.change({ comments: [...this.comments.filter(({ text }) => text), { ...place, id: newest, text: "" }] });
  }

  /** @param {Comment} comment @param {boolean} isUnderItsLine */
  box(comment, isUnderItsLine) {
    const { id, path, code } = comment;
    const line = linesNow.get(id) ?? comment.line;
    const label = `Comment on ${line ? `${comment.removed ? "the removed " : ""}line ${line} of ` : ""}${path || "the whole change"}`;
    const change = (/** @type {Comment[]} */ comments) => this.draft.change({ comments });
    const box = h(TextBox, {
      value: comment.text,
      "aria-label": label,
      placeholder: "Comment",
      autofocus: id === newest,
      readOnly: this.draft.isSending,
      onBlur: () => {
        if (newest === id) newest = "";
      },
      onInput: ({ currentTarget }) =>
        change(this.comments.map((each) => (each.id === id ? { ...each, text: currentTarget.value } : each))),
    });
    const act = async () => change(this.comments.filter((each) => each.id !== id));
    const confirmation = { title: "Delete this comment?", text: comment.text.slice(0, 200), label: "Delete", act };
    const onClick = () => (comment.text.trim() ? update({ confirmation }) : act());
    return el(
      "div.comment",
      { key: id },
      !isUnderItsLine && el("p.detail", label, code && [": ", el("code", code)]),
      el(
        "div",
        box,
        el("button", { "aria-label": "Delete the comment", disabled: this.draft.isSending, onClick }, "\u00d7"),
      ),
    );
  }

  /** @param {() => string} mark Gives the work as it has been seen. @param {() => void} sent */
  bar(mark, sent) {
    const { job, draft } = this;
    const written = this.comments.filter(({ text }) => text.trim());
    const send = async () => {
      const comments = written.map(({ id, text, path, line, removed, code }) => ({
        text,
        path,
        line: linesNow.get(id) ?? line,
        removed,
        code,
      }));
      const receipt = await draft.send("review", { job: job.id, mark: mark(), comments });
      if (!receipt) return;
      toast(receipt);
      sent();
    };
    const label = draft.isSending ? "Sending" : `Send ${count(written.length, "comment")} to the agent`;
    const button = el("button.primary", { "aria-disabled": draft.isSending, onClick: send }, label);
    return (written.length > 0 || draft.trouble) && el("div.foot", trouble(draft), written.length > 0 && button);
  }
}

/** @param {() => string} mark @param {() => void} done */
export function markReviewed(mark, done) {
  const act = async () => {
    toast(await link.call("review", { job: "", mark: mark(), comments: [] }));
    done();
  };
  return h(Action, { label: "Mark as reviewed", act });
}
