// Plans with their progress and gates, and the inbox.

import { action, composer } from "./controls.js";
import { age, byId, el, fill, inOrder, keyed, merge, meter } from "./dom.js";

// Of each plan's tasks and of the inbox, the first so many are shown.
const MOST_ROWS = 100;

const tasks = new Map(), messages = new Map();

const gate = (task) =>
  el(
    "div.answers",
    action(".primary", "Approve", "approve", { task }, `Approved ${task}`),
    action("", "Reject", "reject", { task }, `Rejected ${task}`),
  );

function taskRow(task) {
  const badge = el(`span.badge.${task.category}`, el("b", { ariaHidden: "true" }, task.mark), task.state);
  const said = ["gated", "failed", "blocked"].includes(task.state) ? el("p.asked", task.about) : el("p.detail", task.detail);
  const facts = [el("strong", task.id), el("span.where", task.host), badge, said];
  const about = el("a", task.job_id ? { href: `#job=${encodeURIComponent(task.job_id)}` } : {}, facts);
  return el(`li.job.${task.category}`, about, task.state === "gated" && gate(task.name));
}

function planRow({ name, completed, total, detail }) {
  const progress = `${completed} of ${total}`;
  return el("li.plan", el("h2", name), meter(completed / total, progress), el("span", progress), el("p.detail", detail));
}

function messageRow({ id, at, type, task, text, takes_reply }) {
  // A question stays until it has its reply.
  const read = type !== "question" && action("", "Mark as read", "acknowledge", { message: id }, "Marked as read");
  return el(
    "li.job.waiting",
    el("a", el("strong", task), el("span.where"), el("span.badge.waiting", type, " ", age(at)), el("p.asked", text)),
    type === "gate" ? gate(task) : el("div.answers", takes_reply && composer(`message ${id}`, "Reply", "reply", { message: id }, `Replied to ${task}`), read),
  );
}

function listIn(section, nothing, make) {
  const list = el("ul.rows"), empty = el("p.empty", nothing), show = keyed(list, make);
  fill(byId(section), list, empty);
  return (items, keyOf, count) => {
    // A gate's row is made again when it moves, which disarms its buttons for a moment.
    show(items.map((item, place) => (item.state === "gated" || item.type === "gate" ? { ...item, place } : item)), keyOf);
    empty.hidden = items.length > 0;
    document.querySelector(`nav [name=${section}]`).dataset.count = count || "";
  };
}

const showPlans = listIn("plans", "No plans. `orca-fleet dispatch` starts one.", (row) => (row.state ? taskRow(row) : planRow(row)));
const showInbox = listIn("inbox", "Nothing is unread.", messageRow);

export function take(change, options) {
  if (merge(tasks, change.tasks, options)) {
    const all = [...tasks.values()].sort(inOrder);
    const rows = (change.plans ?? []).flatMap((plan) => [plan, ...all.filter((task) => task.plan === plan.name).slice(0, MOST_ROWS)]);
    showPlans(rows, (row) => `${Boolean(row.state)} ${row.name}`, all.filter((task) => task.state === "gated").length);
  }
  if (merge(messages, change.messages, options)) {
    const all = [...messages.values()].sort((one, other) => one.id - other.id);
    showInbox(all.slice(0, MOST_ROWS), (message) => message.id, all.length);
  }
}
