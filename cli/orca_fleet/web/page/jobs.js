// The overview: hosts, and jobs with those that need a person first.

import { answers } from "./controls.js";
import { age, byId, el, fill, inOrder, keyed, merge, meter, setText } from "./dom.js";

// Rows are added in these steps, so that a thousand jobs cost a phone no more than a hundred.
const PAGE = 100;
const NEEDS_USER = ["waiting", "blocked"];
const CONTACT_MARKS = { connected: "\u25cf", refused: "\u2717" };

export const jobs = new Map();
let limit = PAGE, chosen = null, tallied = "", hostsAway = 0;

export const badge = (job) => el(`span.badge.${job.category}`, el("b", { ariaHidden: "true" }, job.mark), job.word, " ", age(job.since));

function jobRow(job) {
  return el(
    `li.job.${job.category}${job.chosen ? ".chosen" : ""}`,
    el(
      "a",
      { href: `#job=${encodeURIComponent(job.id)}` },
      el("strong", job.name),
      el("span.where", [job.host, job.agent].filter(Boolean).join(" \u00b7 ")),
      badge(job),
      // What Allow would allow is never cut short.
      job.question ? el("p.asked", job.question.text) : el("p.detail", job.detail),
    ),
    job.question && answers(job, { all: false }),
  );
}

function hostRow(host) {
  return el(
    `li.host.${host.contact}`,
    el("b", { ariaHidden: "true" }, CONTACT_MARKS[host.contact] ?? "?"),
    el("strong", host.name),
    host.busy === null ? el("em", host.contact) : meter(host.busy, "connected"),
    el("span", { title: host.detail }, host.detail),
  );
}

const showJobs = keyed(byId("rows"), jobRow);
const showHosts = keyed(byId("hosts"), hostRow);

function tally() {
  const all = [...jobs.values()];
  const needingUser = all.filter((job) => NEEDS_USER.includes(job.category)).length;
  const counts = ["live", "unverifiable", "exited"].map((word) => [word, word, all.filter((job) => job.verdict === word).length]);
  // Whatever has happened on those is in none of the other counts.
  const away = ["unverifiable", hostsAway === 1 ? "host away" : "hosts away", hostsAway];
  const shown = [["waiting", "need you", needingUser], ...counts, away].filter(([, , count]) => count);
  if (tallied === String(shown)) return;
  tallied = String(shown);
  fill(byId("tally"), shown.map(([category, word, count]) => el(`span.badge.${category}`, `${count} ${word}`)));
  document.title = needingUser ? `(${needingUser}) orca-fleet` : "orca-fleet";
}

function list() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = ({ name, host, agent, word, detail }) =>
    words.every((each) => [name, host, agent, word, detail].join(" ").toLowerCase().includes(each));
  const found = [...jobs.values()].filter(matches).sort(inOrder);
  // A row with buttons is made again when it moves, which disarms them for a moment.
  const shown = found.slice(0, limit).map((job, place) => ({ ...job, chosen: job.id === chosen, place: job.question && place }));
  showJobs(shown, (job) => job.id);
  byId("more").hidden = found.length <= limit;
  setText(byId("more"), `${found.length - limit} more`);
  byId("no-jobs").hidden = found.length > 0;
  setText(byId("no-jobs"), words.length ? "No job matches." : "No jobs. `orca-fleet run` starts one.");
  tally();
}

export function take(change, options) {
  showHosts(change.hosts, (host) => host.name);
  hostsAway = change.hosts.filter((host) => host.contact !== "connected").length;
  if (merge(jobs, change.jobs, options)) list();
  else tally();
}

/** With the gateway gone, nothing vouches for what it called live. */
export function markUnverifiable(since) {
  for (const job of jobs.values()) {
    if (job.verdict !== "live") continue;
    const word = "unverifiable";
    const detail = `was ${job.word}: ${job.detail}`;
    jobs.set(job.id, { ...job, verdict: word, category: word, word, mark: "?", since, detail, question: null });
  }
  showHosts([], null);
  list();
}

export function choose(id) {
  chosen = id;
  list();
}

byId("filter").oninput = list;
byId("more").onclick = () => {
  limit += PAGE;
  list();
};
