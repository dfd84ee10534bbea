// A review's comments, which are a draft until they go to the agent as one prompt.

import { h } from "preact";
import { randomId } from "../bytes.js";
import { Action, TextBox, trouble } from "../controls.js";
import { Draft } from "../drafts.js";
import { link } from "../link.js";
import { toast } from "../state.js";
import { count, el } from "../view.js";

/** @typedef {Api.Comment & {id: string}} Comment */

// The agent is shown no more of a line.
const CODE_LIMIT = 300;

/** The comment that has just been made, whose box takes the keyboard. */
let newest = "";
/** By id: the number that a comment's line has now. @type {Map<string, number>} */
const linesNow = new Map();

/** The index of the nearest line with the comment's code, or -1. @param {Comment} comment @param {Api.Line[]} lines */
export function indexOf(comment, lines) {
  const distance = (/** @type {number} */ at) => Math.abs((lines[at].number ?? 0) - comment.line);
  const marks = comment.removed ? "-" : "+ ";
  const alike = lines.flatMap(({ mark, text }, at) =>
    marks.includes(mark) && text.slice(0, CODE_LIMIT) === comment.code ? at : [],
  );
  const [nearest = -1] = comment.line ? alike.sort((one, other) => distance(one) - distance(other)) : [];
  linesNow.set(comment.id, lines[nearest]?.number ?? comment.line);
  return nearest;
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

  /** With no path it is about the whole change, and with no line the whole file. @param {string} [path] @param {Api.Line} [line] */
  add(path = "", line = { mark: "", text: "" }) {
    if (this.draft.isSending) return;
    newest = randomId();
    const place = { path, line: line.number ?? 0, removed: line.mark === "-", code: line.text.slice(0, CODE_LIMIT) };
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
    const onClick = () => change(this.comments.filter((each) => each.id !== id));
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

  /** @param {string} mark The work as it is shown. @param {() => void} sent */
  bar(mark, sent) {
    const { job, draft } = this;
    const written = this.comments.filter(({ text }) => text.trim());
    const send = async () => {
      const comments = written.map(({ id, ...comment }) => ({ ...comment, line: linesNow.get(id) ?? comment.line }));
      const receipt = await draft.send("review", { job: job.id, mark, comments });
      if (!receipt) return;
      toast(receipt);
      sent();
    };
    const label = draft.isSending ? "Sending" : `Send ${count(written.length, "comment")} to the agent`;
    const button = el("button.primary", { "aria-disabled": draft.isSending, onClick: send }, label);
    return (written.length > 0 || draft.trouble) && el("div.foot", trouble(draft), written.length > 0 && button);
  }
}

/** @param {string} mark @param {() => void} done */
export function markReviewed(mark, done) {
  const act = async () => {
    toast(await link.call("review", { job: "", mark, comments: [] }));
    done();
  };
  return h(Action, { label: "Mark as reviewed", place: mark, act });
}
