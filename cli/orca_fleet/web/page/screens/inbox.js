// The inbox. Each message leads to its task or its job.

import { useState } from "preact/hooks";
import { action, composer } from "../controls.js";
import { Draft } from "../drafts.js";
import { subject } from "../routes.js";
import { maySteer, state, toast } from "../state.js";
import { badge, el, empty, prose } from "../view.js";
import { gateButtons } from "./plans.js";

const PAGE = 100;

/** @param {Api.MessageRow} message */
function replyBox({ id, at, task }) {
  // Once a plan has been removed, another message may get this one's id.
  const draft = new Draft(`reply ${id} ${at}`, { text: "" });
  const send = async (/** @type {string} */ text) => {
    if ((await draft.send("reply", { message: id, text })) === null) toast(`Replied to ${task}`);
  };
  return composer(draft, "Reply", send);
}

/** @param {Api.MessageRow} message @param {unknown} place */
export function messageRow(message, place) {
  const { id, at, type, task, text } = message;
  // A question stays until it has its reply.
  const read =
    type !== "question" && action({ label: "Mark as read", place }, "acknowledge", { message: id }, "Marked as read");
  const isOpenGate = type === "gate" && state.tasks.get(task)?.state === "gated";
  return el(
    "li.row.waiting",
    { key: `message ${id}` },
    el(
      "a",
      { href: subject(task) },
      el("strong", task),
      badge({ category: "waiting", word: type.replace("_", " "), since: at }),
      el("p.asked", prose(text)),
    ),
    isOpenGate
      ? gateButtons(task, place)
      : maySteer() && el("div.buttons", message.takes_reply && replyBox(message), read),
  );
}

export function Inbox() {
  const [limit, setLimit] = useState(PAGE);
  const all = [...state.messages.values()].sort((one, other) => one.id - other.id);
  return [
    all.length ? el("ul.rows", all.slice(0, limit).map(messageRow)) : empty("Nothing is unread."),
    all.length > limit && el("button", { onClick: () => setLimit(limit + PAGE) }, `${all.length - limit} more`),
  ];
}
