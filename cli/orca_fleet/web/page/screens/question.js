// What an agent asks, with its own options. Each answer names the question that is shown, so none can answer a later one.

import { callText } from "../call_text.js";
import { action, checkbox, composer } from "../controls.js";
import { Draft } from "../drafts.js";
import { maySteer, toast } from "../state.js";
import { el } from "../view.js";

/** A question may have more parts to come. @param {Api.JobRow} job @param {Api.Asked} question */
const told = (job, question) => toast(question.kind === "question" ? "Chosen" : `Answered ${job.name}`);

/** @param {Api.JobRow} job @param {Api.Asked} question @param {Parameters<typeof action>[0]} look @param {{allow?: boolean, text?: string}} reply */
const answer = (job, question, look, reply) =>
  action(look, "answer", { job: job.id, question: question.id, ...reply }, () => told(job, question));

/** @param {Api.JobRow} job @param {Api.Asked} question @param {unknown} [place] */
export const allowOrDeny = (job, question, place) =>
  el(
    "div.buttons",
    answer(job, question, { label: "Allow", kind: "primary", place }, { allow: true }),
    answer(job, question, { label: "Deny", place }, { allow: false }),
  );

/** @param {Api.Choice} choice */
const described = ({ label, description }) => [label, description && el("small", description)];

/** @param {Api.JobRow} job @param {Api.Asked} question @param {Draft<{text: string, ticked: string[]}>} draft */
function several(job, question, draft) {
  const { ticked } = draft.value;
  const box = (/** @type {Api.Choice} */ choice) =>
    checkbox(described(choice), ticked.includes(choice.answer), (isOn) =>
      draft.change({ ticked: [...ticked.filter((each) => each !== choice.answer), ...(isOn ? [choice.answer] : [])] }),
    );
  const look = { label: `Answer with ${ticked.length === 1 ? "this one" : `these ${ticked.length}`}`, kind: "primary" };
  return [
    el("fieldset", el("legend", "Choose one or more"), question.choices.map(box)),
    ticked.length > 0 && answer(job, question, look, { text: ticked.join(",") }),
  ];
}

/** @param {Api.JobRow} job @param {Api.Asked} question */
function form(job, question) {
  const { kind, choices } = question;
  const draft = new Draft(`answer ${job.id} ${question.id}`, { text: "", ticked: /** @type {string[]} */ ([]) });
  const isKeys = kind === "screen";
  const picks = choices.map((each) =>
    answer(job, question, { label: described(each), kind: isKeys ? "" : "option" }, { text: each.answer }),
  );
  const send = async (/** @type {string} */ text) => {
    if ((await draft.send("answer", { job: job.id, question: question.id, text })) === null) told(job, question);
  };
  const words = question.takes_words && composer(draft, isKeys ? "Or one character" : "Or in your own words", send);
  if (question.several) return several(job, question, draft);
  if (kind !== "permission") return [el(isKeys ? "div.buttons" : "div.options", picks), words];
  // Its own options may grant more than the one thing that it asks, which Allow never does.
  const hasOthers = choices.some(({ label }) => !/^(allow|deny|yes|no)$/i.test(label));
  return [
    allowOrDeny(job, question),
    hasOthers && el("details", el("summary", "Its own options"), el("div.options", picks), words),
  ];
}

/** @param {Api.JobRow} job @param {Api.Asked} question */
export const questionPanel = (job, question) =>
  el(
    "section.question",
    { key: question.id, "aria-label": "What it asks", tabIndex: 0 },
    el(
      question.kind === "question" ? "p.asked" : "pre.asked",
      question.heading ??
        (question.kind === "permission" ? callText(question.text.split(":", 1)[0], question.text) : question.text),
    ),
    maySteer()
      ? form(job, question)
      : el(
          "ul.detail",
          question.choices.map((each) => el("li", each.label)),
        ),
  );
