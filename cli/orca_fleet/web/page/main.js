// Joins the link to the views.

import { byId, explain, fill, gatewayTime, setClock, setText, tabs, tick, toast } from "./dom.js";
import * as job from "./job.js";
import * as jobs from "./jobs.js";
import { link } from "./link.js";
import * as plans from "./plans.js";
import * as report from "./report.js";
import * as usage from "./usage.js";

const LISTS = { jobs: "Jobs", plans: "Plans", inbox: "Inbox", report: "Report", usage: "Usage" };

const chosen = () => new URLSearchParams(location.hash.slice(1)).get("job");

function showTrouble(text) {
  byId("trouble").hidden = !text;
  setText(byId("trouble"), text ?? "");
}

function follow() {
  let first = true;
  const call = link.call("follow", {}, (change) => {
    showTrouble(change.trouble);
    jobs.take(change, { first });
    plans.take(change, { first });
    document.querySelector("main").hidden = false;
    if (first || change.jobs.length) job.show(chosen(), { afresh: first });
    tick();
    first = false;
  });
  call.catch((failure) => failure.code === "outcome_unknown" || showTrouble(explain(failure)));
}

link.addEventListener("up", ({ detail: { welcome, now } }) => {
  setClock(now);
  document.body.dataset.scope = byId("scope").textContent = welcome.scope;
  byId("outside").hidden = true;
  follow();
  report.arrive(openReport);
});

link.addEventListener("down", ({ detail: { reason, since } }) => {
  showTrouble(reason);
  jobs.markUnverifiable(gatewayTime(since));
  job.show(chosen());
  tick();
});

link.addEventListener("out", ({ detail: reason }) => {
  showTrouble(null);
  for (const view of [jobs, plans]) view.take({ jobs: [], hosts: [], tasks: [], messages: [] }, { first: true });
  job.show(null);
  fill(byId("report"));
  byId("scope").textContent = "";
  document.querySelector("main").hidden = true;
  byId("outside").hidden = false;
  byId("outside").querySelector("h2").textContent = reason;
});

link.addEventListener("notice", ({ detail }) => toast(detail, true));

addEventListener("hashchange", () => {
  jobs.choose(chosen());
  job.show(chosen());
});

const nav = tabs(document.querySelector("nav"), LISTS, (name, { tapped }) => {
  for (const each of Object.keys(LISTS)) byId(each).hidden = each !== name;
  if (name === "usage") usage.read();
  if (name === "report" && tapped) report.read();
});
const openReport = () => nav.choose("report");
nav.choose("jobs");
report.watchVisits(openReport);
jobs.choose(chosen());
link.start();
