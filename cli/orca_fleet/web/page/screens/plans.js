// Plans, their tasks and their gates.

import { h } from "preact";
import { useState } from "preact/hooks";
import { action } from "../controls.js";
import { markdown } from "../markdown.js";
import { Changes } from "../review/changes.js";
import { address, withQuery } from "../routes.js";
import { inOrder, maySteer, state } from "../state.js";
import { badge, el, empty, heading, meter, prose, scrolling, tabs } from "../view.js";
import { messageRow } from "./inbox.js";

/** @import {Route} from "../routes.js" */

// Of each plan's tasks, the most urgent: in the list of plans, and at each step on the plan's own screen.
const LISTED = 20;
const PAGE = 100;

/** @param {string} plan */
const tasksOf = (plan) => [...state.tasks.values()].filter((task) => task.plan === plan).sort(inOrder);

/** @param {Api.TaskRow} task */
const taskBadge = (task) => badge({ ...task, word: task.state });

/** @param {string} task @param {unknown} [place] */
export function gateButtons(task, place) {
  const confirm = {
    title: `Reject ${task}?`,
    text: "It is cancelled, and the tasks that need it will not run.",
    label: "Reject",
  };
  return (
    maySteer() &&
    el(
      "div.buttons",
      action({ label: "Approve", kind: "primary", place }, "approve", { task }, `Approved ${task}`),
      action({ label: "Reject", place, confirm }, "reject", { task }, `Rejected ${task}`),
    )
  );
}

/** @param {Api.TaskRow} task @param {string} label @param {unknown} place */
export function taskRow(task, label, place) {
  const asked = [...state.messages.values()].find((each) => each.type === "question" && each.task === task.name);
  if (asked && task.state === "dispatched")
    task = { ...task, category: "waiting", mark: "!", detail: `It asks: ${asked.text}` };
  const isWhole = ["gated", "failed", "blocked"].includes(task.state);
  return el(
    `li.row.${task.category}`,
    { key: `task ${task.name}` },
    el(
      "a",
      { href: address(["task", task.name]) },
      el("strong", label),
      taskBadge(task),
      task.host && el("span.where", task.host),
      isWhole ? el("p.asked", prose(task.about)) : el("p.detail", prose(task.detail)),
    ),
    task.state === "gated" && gateButtons(task.name, place),
  );
}

/** @param {Api.PlanRow} plan */
const done = ({ completed, total }) => `${completed} of ${total}`;

export function Plans() {
  let place = 0;
  const rows = state.plans.flatMap((plan) => {
    const href = address(["plan", plan.name]);
    const about = [
      el("h2", plan.name),
      meter(plan.completed / plan.total, done(plan)),
      el("span", done(plan)),
      el("p.detail", plan.detail),
    ];
    return [
      el("li.plan", { key: plan.name }, el("a", { href }, about)),
      ...tasksOf(plan.name)
        .slice(0, LISTED)
        .map((task) => taskRow(task, task.id, place++)),
      plan.total > LISTED &&
        el("li", { key: `more ${plan.name}` }, el("a.button", { href }, `All ${plan.total} tasks`)),
    ];
  });
  return rows.length ? el("ul.rows", rows) : empty(prose("No plans. `orca-fleet dispatch` starts one."));
}

/** @param {{route: Route}} props */
export function Plan({ route }) {
  const [limit, setLimit] = useState(PAGE);
  const plan = state.plans.find(({ name }) => name === route.name);
  if (!plan) return empty(`There is no plan ${route.name}.`);
  const tasks = tasksOf(plan.name);
  const hasResult = tasks.some((task) => task.has_result);
  const showsChanges = hasResult && route.tab === "changes";
  return [
    heading(plan.name, el("span", done(plan)), el("p.detail", plan.detail)),
    hasResult &&
      tabs("Views", [
        ["Tasks", address(["plan", plan.name]), !showsChanges],
        ["Changes", address(["plan", plan.name, "changes"]), showsChanges],
      ]),
    showsChanges
      ? el("div.pane", h(Changes, { subject: plan.name, route, version: plan.completed }))
      : scrolling(
          "padded",
          el(
            "ul.rows",
            tasks.slice(0, limit).map((task, at) => taskRow(task, task.id, at)),
          ),
          tasks.length > limit &&
            el("button", { onClick: () => setLimit(limit + PAGE) }, `${tasks.length - limit} more`),
        ),
  ];
}

/** @param {Api.TaskRow} task */
const account = (task) => (task.state === "completed" ? markdown(task.about) : el("p.asked", prose(task.about)));

/** @param {Api.TaskRow} task @param {Api.TaskRow[]} needs */
function taskAbout(task, needs) {
  const messages = [...state.messages.values()].filter((each) => each.task === task.name && each.type !== "gate");
  const need = (/** @type {Api.TaskRow} */ each) =>
    el(
      `li.row.${each.category}`,
      { key: each.name },
      el("a", { href: address(["task", each.name]) }, el("strong", each.id), taskBadge(each)),
      el("div.said", account(each)),
      each.has_result &&
        el(
          "div.buttons",
          el("a.button", { href: address(["task", task.name, "changes"], { of: each.name }) }, "Read its changes"),
        ),
    );
  return scrolling(
    "padded",
    task.state !== "gated" && account(task),
    messages.length > 0 && el("ul.rows", messages.map(messageRow)),
    needs.length > 0 && [el("h3", "The tasks before it"), el("ul.rows", needs.map(need))],
  );
}

/** A task that has not run shows the work that it would start from. @param {{route: Route}} props */
export function Task({ route }) {
  const task = state.tasks.get(route.name);
  if (!task) return empty(`There is no task ${route.name}.`);
  const needs = task.needs.flatMap((name) => state.tasks.get(name) ?? []);
  const job = state.jobs.get(task.job_id ?? "");
  const running = !task.has_result && job?.has_diff ? job : undefined;
  const sources = task.has_result ? [task] : running ? [] : needs.filter((need) => need.has_result);
  const source = sources.find(({ name }) => name === route.query.of) ?? sources.at(0);
  const subject = running?.id ?? source?.name;
  const showsChanges = subject !== undefined && route.tab === "changes";
  const links = [
    el("a.chip", { href: address(["plan", task.plan]) }, `Plan ${task.plan}`),
    job && el("a.chip", { href: address(["job", job.id]) }, `Its job on ${job.host}`),
  ];
  const note = source && `The work of ${source.id}${source.needs.length ? ", with that of the tasks before it" : ""}.`;
  return [
    heading(task.name, taskBadge(task), el("div.where", links)),
    subject &&
      tabs("Views", [
        ["About", address(["task", task.name]), !showsChanges],
        ["Changes", address(["task", task.name, "changes"]), showsChanges],
      ]),
    showsChanges &&
      sources.length > 1 &&
      tabs(
        "Whose work",
        sources.map((each) => [each.id, withQuery(route, { of: each.name, file: "" }), each === source]),
      ),
    showsChanges
      ? el("div.pane", { key: subject }, h(Changes, { subject, job: running, route, note }))
      : taskAbout(task, needs),
    task.state === "gated" &&
      el(
        "section.question",
        { "aria-label": "Its gate", tabIndex: 0 },
        el("p.asked", task.about),
        gateButtons(task.name),
      ),
  ];
}
