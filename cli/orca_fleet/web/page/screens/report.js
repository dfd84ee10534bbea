// What has finished, what has failed and what waits, and opening on that after an absence.

import { hostContacts, useCall } from "../hooks.js";
import { link } from "../link.js";
import { current, replace, subject } from "../routes.js";
import { state } from "../state.js";
import { badge, el, progress, prose, uncovered, warning } from "../view.js";

const SEEN = "orca-fleet seen";
const ABSENCE_MS = 3_600_000;

/** When the absence began that the report is to cover. A first visit has 0. @type {number | null} */
let absentSince = null;

/** Opens the report if something has ended during an absence, unless the person has come for another screen. */
export async function noteVisit() {
  if (document.hidden || !state.connection) return;
  const seen = Number(localStorage.getItem(SEEN));
  if (Date.now() - seen >= ABSENCE_MS) {
    const missed = await link.call("missed", { away: seen && (Date.now() - seen) / 1000 }).catch(() => undefined);
    if (missed === undefined) return;
    if (missed) absentSince = seen;
    if (missed && current().kind === "" && !current().query.show) replace("#/report");
  }
  localStorage.setItem(SEEN, String(Date.now()));
}

/** @param {Api.ReportRow} row */
const reportRow = ({ name, at, figures, detail, next, ...look }) =>
  el(
    `li.row.${look.category}`,
    el(
      "a",
      { href: subject(name) },
      el("strong", name),
      badge({ ...look, since: at }),
      el("p.detail", figures),
      el("p.asked", prose(detail)),
      el("code.detail", next),
    ),
  );

export function Report() {
  const standings = [...state.jobs.values(), ...state.tasks.values()].map((each) => each.category).join();
  // In whole hours, so that the call's fields seldom change.
  const away = absentSince ? 3600 * Math.ceil((Date.now() - absentSince) / ABSENCE_MS) : null;
  const got = useCall("report", { since: away }, standings, hostContacts());
  const { result } = got;
  return [
    progress(got, "Asking the hosts"),
    result && [
      el("h2", result.headline),
      uncovered(result.uncovered),
      el("ul.rows", result.rows.map(reportRow)),
      warning(result.more > 0 && `${result.more} more are left out: \`orca-fleet report\` has them.`),
    ],
  ];
}
