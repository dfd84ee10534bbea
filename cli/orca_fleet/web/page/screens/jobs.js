// The overview: hosts, and jobs with whatever needs a person first.

import { useState } from "preact/hooks";
import { address, current, replace, withQuery } from "../routes.js";
import { inOrder, mayLaunch, maySteer, needs, needsUser, state } from "../state.js";
import { badge, dotted, el, empty, meter, prose } from "../view.js";
import { messageRow } from "./inbox.js";
import { taskRow } from "./plans.js";
import { allowOrDeny } from "./question.js";

// Rows are added in these steps, so that a thousand jobs cost a phone no more than a hundred.
const PAGE = 100;
const VERDICTS = ["live", "unverifiable", "exited"];
// A longer question is read on its job's screen, so that Allow never stands beside a part of one.
const SHORT_QUESTION = { characters: 300, lines: 8 };
/** @type {Record<string, string>} */
const CONTACT_MARKS = { connected: "\u25cf", refused: "\u2717" };

/** @param {Api.JobRow} job @param {string} place @param {string} chosen */
function jobRow(job, place, chosen) {
  const { question } = job;
  const text = question?.heading ?? question?.text ?? "";
  const isShort = text.length <= SHORT_QUESTION.characters && text.split("\n").length <= SHORT_QUESTION.lines;
  return el(
    `li.row.${job.category}${job.id === chosen ? ".chosen" : ""}`,
    { key: job.id },
    el(
      "a",
      { href: address(["job", job.id]) },
      el("strong", job.name),
      badge(job),
      el("span.where", dotted(job.host, job.agent, job.repository)),
      question && isShort ? el("p.asked", text) : el("p.detail", prose(job.detail)),
    ),
    question?.kind === "permission" && isShort && maySteer() && allowOrDeny(job, question, place),
  );
}

/** @param {Api.HostRow} host */
const hostRow = (host) =>
  el(
    `li.host.${host.contact}`,
    { key: host.name },
    el("b", { "aria-hidden": true }, CONTACT_MARKS[host.contact] ?? "?"),
    el("strong", host.name),
    host.busy === null ? el("em", host.contact) : meter(host.busy, "connected"),
    el("span", prose(host.detail)),
  );

/** Each count shows just the jobs that it counts. @param {string} shown @param {(changes: Record<string, string>) => void} change */
function tally(shown, change) {
  const jobs = [...state.jobs.values()];
  /** @param {string} name @param {string} category @param {string} label @param {number} count */
  const chip = (name, category, label, count) =>
    (count > 0 || name === shown) &&
    el(
      `button.chip.${category}`,
      { key: name, "aria-pressed": name === shown, onClick: () => change({ show: name === shown ? "" : name }) },
      `${count} ${label}`,
    );
  const { count } = needs();
  // Whatever has happened on those is in none of the other counts.
  const away = state.hosts.filter((host) => host.contact !== "connected").length;
  return el(
    "div",
    { id: "tally" },
    chip("needs", "waiting", count === 1 ? "needs you" : "need you", count),
    VERDICTS.map((word) => chip(word, word, word, jobs.filter((job) => job.verdict === word).length)),
    away > 0 && el("span.badge.unverifiable", `${away} ${away === 1 ? "host" : "hosts"} away`),
  );
}

/** @param {{route: import("../routes.js").Route}} props */
export function Jobs({ route }) {
  const [limit, setLimit] = useState(PAGE);
  const { show = "", filter = "" } = route.query;
  const change = (/** @type {Record<string, string>} */ changes) => replace(withQuery(route, changes));
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  /** @param {boolean} isNeeding @param {Array<string | null>} facts */
  const matches = (isNeeding, ...facts) => {
    const text = [...facts, isNeeding ? "needs you" : ""].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const waiting = needs();
  const hasNeeds = ["", "needs"].includes(show);
  const gates = waiting.gates.filter((task) => hasNeeds && matches(true, task.name, "gate", task.about));
  const questions = waiting.questions.filter((each) => hasNeeds && matches(true, each.task, each.type, each.text));
  const jobs = (
    show === "needs" ? waiting.jobs : [...state.jobs.values()].filter((job) => !show || job.verdict === show)
  )
    .filter((job) =>
      matches(needsUser(job), job.name, job.host, job.agent, job.repository, job.word, job.verdict, job.detail),
    )
    .sort(inOrder);
  const chosen = current().name;
  const place = (/** @type {number} */ at) => `${state.hosts.length} ${Boolean(state.trouble)} ${at}`;
  const first = jobs.filter(needsUser).slice(0, limit);
  const rest = jobs.filter((job) => !needsUser(job)).slice(0, limit - first.length);
  /** @type {Array<(place: string) => Child>} */
  const rows = [
    ...first.map((job) => (/** @type {string} */ at) => jobRow(job, at, chosen)),
    ...gates.slice(0, limit).map((task) => (/** @type {string} */ at) => taskRow(task, task.name, at)),
    ...questions.slice(0, limit).map((each) => (/** @type {string} */ at) => messageRow(each, at)),
    ...rest.map((job) => (/** @type {string} */ at) => jobRow(job, at, chosen)),
  ];
  const more = jobs.length + gates.length + questions.length - rows.length;
  const none = mayLaunch() ? "No jobs yet. Tap Start for one." : prose("No jobs. `orca-fleet run` starts one.");
  return [
    tally(show, change),
    !show && state.hosts.length > 0 && el("ul.card", { id: "hosts" }, state.hosts.map(hostRow)),
    el("input", {
      id: "filter",
      type: "search",
      value: filter,
      placeholder: "Filter",
      "aria-label": "Filter",
      autocapitalize: "off",
      onInput: (event) => change({ filter: event.currentTarget.value }),
    }),
    el(
      "ul.rows",
      { id: "rows" },
      rows.map((row, at) => row(place(at))),
    ),
    rows.length === 0 &&
      empty(
        words.length
          ? "Nothing matches."
          : show === "needs"
            ? "Nothing needs you."
            : show
              ? `No job is ${show}.`
              : none,
      ),
    more > 0 && el("button", { onClick: () => setLimit(limit + PAGE) }, `${more} more`),
  ];
}
