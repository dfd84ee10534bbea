// One job: its terminal, diff or transcript, what it asks, and a box to prompt it.

import { action, answers, composer } from "./controls.js";
import { byId, el, explain, fill, keyed, tabs } from "./dom.js";
import { badge, jobs } from "./jobs.js";
import { link } from "./link.js";

// Of a transcript that goes on growing.
const MOST_BLOCKS = 500;

let open = null, last = {};

const failureIn = (pane) => (failure) => pane.append(el("p.empty", explain(failure)));

// Each view fills a pane, and returns what ends it.
const VIEWS = {
  terminal(pane, job) {
    const loading = import("./terminal.js").then(({ terminal }) => terminal(pane, job));
    loading.catch(failureIn(pane));
    return () => loading.then((end) => end());
  },

  diff(pane, job) {
    fill(pane, el("p.empty", "Reading the diff"));
    const call = link.call("diff", { job: job.id });
    const again = el("button", { onclick: () => open.tabs.choose("diff") }, "Read again");
    const show = ({ summary, lines }) =>
      fill(pane, el("div.tools", el("span", summary), again), el("div.scroll.diff", lines.map(([kind, text]) => el(`div.${kind}`, text || " "))));
    call.then(show, (failure) => fill(pane, el("p.empty", explain(failure))));
    return call.cancel;
  },

  transcript(pane, job) {
    const blocks = el("div.transcript");
    // A reversed column stays at its end as it grows, unless the reader has scrolled away.
    fill(pane, el("div.scroll.from-end", blocks));
    const call = link.call("transcript", { job: job.id }, ({ kind, label, text }) => {
      const spoken = kind === "user" || kind === "assistant";
      const summary = el("summary", el("b", label), " ", text.slice(0, 200));
      blocks.append(spoken ? el(`p.${kind}`, text) : el(kind === "failed" ? "details.failed" : "details", summary, el("pre", text)));
      if (blocks.childElementCount > MOST_BLOCKS) blocks.firstChild.remove();
    });
    call.catch(failureIn(blocks));
    return call.cancel;
  },
};

function heading(job) {
  const back = el("a.back", { href: "#", ariaLabel: "Back to the list" }, "\u2039");
  const where = el("span.where", [job.host, job.agent].filter(Boolean).join(" \u00b7 "));
  return el("div.heading", back, el("h2", job.name), where, badge(job), !job.question && el("p.detail", job.detail));
}

function controls({ id, name, question, takes_prompts }) {
  if (question) return el("div.question", el("p.asked", question.text), answers({ id, name, question }, { all: true }));
  if (!takes_prompts) return el("div");
  const form = composer(id, `Prompt ${name}`, "prompt", { job: id });
  form.append(action(".interrupt", "Interrupt", "interrupt", { job: id }, `Interrupted ${name}`));
  return form;
}

function build(job) {
  const head = el("div"), foot = el("div.foot"), body = el("div.body");
  const labels = { terminal: "Terminal", ...(job.has_diff && { diff: "Diff" }), ...(job.agent && { transcript: "Transcript" }) };
  const view = { id: job.id, head: keyed(head, heading), foot: keyed(foot, controls), end: () => {} };
  view.tabs = tabs(el("div.tabs"), labels, (name) => {
    view.end();
    const pane = el("div.pane");
    fill(body, pane);
    Object.assign(view, { name, end: VIEWS[name](pane, jobs.get(job.id)) });
  });
  fill(byId("job"), head, view.tabs, body, foot);
  return view;
}

/** Shows the job as it is now. With `afresh`, its view is opened again, as after a lost connection. */
export function show(id, { afresh = false } = {}) {
  const job = jobs.get(id);
  // An agent that is resumed or moved is a new job, which takes the name.
  if (job && id !== last.id) last = job;
  const successor = !job && id && id === last.id && [...jobs.values()].find(({ name }) => name === last.name);
  if (successor) return location.replace(`#job=${encodeURIComponent(successor.id)}`);
  document.body.classList.toggle("with-job", Boolean(job));
  if (open?.id !== job?.id || !job) {
    open?.end();
    open = job ? build(job) : null;
    if (!open) return fill(byId("job"), el("p.empty", id ? "That job is no longer listed." : "Choose a job to see its terminal."));
    open.tabs.choose("terminal");
  } else if (afresh) {
    open.tabs.choose(open.name);
  }
  const { name, question, takes_prompts } = job;
  open.head([job], () => id);
  open.foot([{ id, name, question, takes_prompts }], () => id);
  byId("job").dataset.category = job.category;
}
