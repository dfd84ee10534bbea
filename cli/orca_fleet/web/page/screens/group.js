// A group's candidates side by side, and the diff from one's work to another's.

import { h } from "preact";
import { select } from "../controls.js";
import { useCall } from "../hooks.js";
import { markdown } from "../markdown.js";
import { Changes } from "../review/changes.js";
import { lineCounts } from "../review/file.js";
import { address, replace, withQuery } from "../routes.js";
import { state } from "../state.js";
import { badge, count, dotted, duration, el, empty, heading, progress, scrolling, tabs, warning } from "../view.js";

/** @import {Route} from "../routes.js" */

/** @param {Api.JobRow[]} jobs */
const standings = (jobs) => jobs.map(({ id, word, since }) => id + word + since).join();

/** @param {Api.JobRow} job @param {Api.Candidate | undefined} figures */
function candidate(job, figures) {
  const { files = null, added = null, removed = null, seconds = null } = figures ?? {};
  return el(
    `li.row.${job.category}`,
    { key: job.id },
    el(
      "a",
      { href: address(["job", job.id, "changes"]) },
      el("strong", job.name),
      badge(job),
      el("span.where", dotted(job.host, job.agent, seconds !== null && `took ${duration(seconds)}`)),
      files !== null &&
        el("p.asked", count(files, "file"), " ", lineCounts({ added: added ?? 0, removed: removed ?? 0 })),
    ),
    figures && el("div.said", warning(figures.error), markdown(figures.summary)),
  );
}

/** @param {{name: string, jobs: Api.JobRow[]}} props */
function Candidates({ name, jobs }) {
  const got = useCall("candidates", { group: name }, standings(jobs));
  const rows = jobs.map((job) =>
    candidate(
      job,
      got.result?.find((each) => each.job === job.id),
    ),
  );
  return scrolling("padded", el("ul.rows", rows), progress(got, "Counting their changes"));
}

/** @param {Route} route @param {Api.JobRow[]} jobs */
function between(route, jobs) {
  const from = jobs.find(({ name }) => name === route.query.from) ?? jobs[0];
  const others = jobs.filter((job) => job !== from);
  const to = others.find(({ name }) => name === route.query.to) ?? others[0];
  /** @param {string} label @param {Api.JobRow} chosen @param {Api.JobRow[]} offered */
  const chooser = (label, chosen, offered) =>
    select(
      label,
      chosen.name,
      offered.map(({ name }) => [name, name]),
      (name) => replace(withQuery(route, { [label.toLowerCase()]: name, file: "" })),
    );
  const note = `Removed lines are only in ${from.name}, and added ones only in ${to.name}.`;
  return [
    el("div.pair.choosers", chooser("From", from, jobs), chooser("To", to, others)),
    el(
      "div.pane",
      { key: from.id + to.id },
      h(Changes, { subject: from.id, other: to.id, route, note, version: standings([from, to]) }),
    ),
  ];
}

/** @param {{route: Route}} props */
export function Group({ route }) {
  const jobs = [...state.jobs.values()].filter((job) => job.group === route.name);
  jobs.sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
  if (!jobs.length) return empty(`There is no group ${route.name}.`);
  const comparable = jobs.filter((job) => job.has_diff);
  const showsDiff = route.tab === "between" && comparable.length > 1;
  return [
    heading(route.name, el("span", count(jobs.length, "candidate"))),
    comparable.length > 1 &&
      tabs("Views", [
        ["Candidates", address(["group", route.name]), !showsDiff],
        ["Between two", address(["group", route.name, "between"]), showsDiff],
      ]),
    showsDiff ? between(route, comparable) : h(Candidates, { name: route.name, jobs }),
  ];
}
