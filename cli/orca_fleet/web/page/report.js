// What has finished, what has failed and what waits, and opening on that after an absence.

import { age, byId, el, explain, fill } from "./dom.js";
import { link } from "./link.js";

const SEEN = "orca-fleet seen", ABSENCE_MS = 3_600_000, NOTE_MS = 60_000;

let reading = null;

function row({ name, category, mark, word, at, figures, detail, next }) {
  const badge = el(`span.badge.${category}`, el("b", { ariaHidden: "true" }, mark), word, " ", age(at));
  const facts = [el("strong", name), el("span.where"), badge, el("p.detail", figures), el("p.asked", detail), el("code.detail", next)];
  return el(`li.job.${category}`, el("a", facts));
}

function show({ headline, rows, uncovered }) {
  const unknown = uncovered.length > 0 && el("p.uncovered", `Not covered, as they could not be asked: ${uncovered.join(", ")}`);
  fill(byId("report"), el("h2", headline), unknown, el("ul.rows", rows.map(row)));
}

export function read() {
  reading?.cancel();
  fill(byId("report"), el("p.empty", "Asking the hosts"));
  reading = link.call("report");
  reading.then(show, (failure) => fill(byId("report"), el("p.empty", explain(failure))));
}

/** Notes the visit. Calls `open` first, and then shows the report, if something has ended during an absence. */
export function arrive(open) {
  if (document.hidden) return;
  const seen = Number(localStorage.getItem(SEEN)), away = seen && Date.now() - seen;
  const note = () => localStorage.setItem(SEEN, Date.now());
  if (seen && away < ABSENCE_MS) return note();
  link.call("report", { away: away / 1000 }).then((missed) => {
    note();
    if (!missed) return;
    open();
    show(missed);
  }, () => {});
}

export function watchVisits(open) {
  document.addEventListener("visibilitychange", () => arrive(open));
  setInterval(() => arrive(open), NOTE_MS);
}
