// A job's pull request: opening it, and how it stands.

import { checkbox, field, trouble } from "../controls.js";
import { Draft } from "../drafts.js";
import { grantFor, state, toast } from "../state.js";
import { badge, count, el, prose, scrolling, warning } from "../view.js";

/** For each outcome of the checks: a category, a mark and words. @type {Record<string, string[]>} */
const CHECKS = {
  passed: ["live", "\u2713", "checks passed"],
  failed: ["failed", "\u2717", "checks failed"],
  pending: ["unsure", "\u2026", "checks running"],
  cancelled: ["exited", "\u00b7", "checks cancelled"],
  none: ["exited", "\u00b7", "no checks yet"],
};
const REVIEWS = { approved: "It has been approved.", changes_requested: "A reviewer asks for changes." };

/** @param {Api.PullRequest} pull */
export function pullBadge(pull) {
  const [category, mark, word] = pull.state === "open" ? CHECKS[pull.checks ?? "none"] : ["done", "", pull.state];
  if (pull.stale || !state.connection)
    return badge({ category: "unverifiable", mark: "?", word: `#${pull.number} was: ${word}` });
  return badge({ category, mark, word: `#${pull.number} ${word}` });
}

/** @param {Api.PullRequest} pull */
function standing(pull) {
  const isOpen = pull.state === "open";
  const facts = [
    isOpen &&
      pull.checks === "failed" &&
      pull.failed_checks?.length &&
      `These have failed: ${pull.failed_checks.join(", ")}.`,
    isOpen && pull.draft && "It is a draft.",
    isOpen && pull.review && REVIEWS[pull.review],
    pull.conflict && "It conflicts with its base.",
    pull.following &&
      `The agent gets its failures and reviews, and has had ${pull.rounds_used} of ${count(pull.rounds, "round")}.`,
    `Its newest commit is ${pull.commit.slice(0, 8)}.`,
  ];
  // The forge gives the address, so it is a link only if it leads to the web.
  const isWeb = /^https?:\/\//i.test(pull.url);
  return el(
    "div.card.pull",
    el("p", pullBadge(pull)),
    el("p", facts.filter(Boolean).join(" ")),
    warning(pull.waiting),
    !isOpen && el("p.detail", prose(`\`orca-fleet pr ${pull.name} --branch NEW-NAME\` opens another.`)),
    warning(pull.stale && `This may be out of date: ${pull.stale}`),
    isWeb ? el("a.link", { href: pull.url, target: "_blank", rel: "noreferrer" }, pull.url) : el("p", pull.url),
  );
}

/** @param {Api.JobRow} job @param {Api.Repository} repository */
function form(job, { hooks }) {
  const pull = job.pull_request;
  const draft = new Draft(`pull request ${job.name}`, {
    title: "",
    body: "",
    draft: false,
    follow: false,
    skip_hooks: false,
    earlier_commits: false,
  });
  const { value, isSending } = draft;
  /** @param {string} label @param {"draft" | "follow" | "skip_hooks" | "earlier_commits"} name */
  const box = (label, name) => checkbox(label, value[name], (isOn) => draft.change({ [name]: isOn }), isSending);
  const onSubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const said = await draft.send("propose", { job: job.id, ...draft.value });
    if (said) toast(said);
  };
  return el(
    "form.form",
    { onSubmit, key: Boolean(pull) },
    !pull && [
      field(draft, "title", "Title", { placeholder: "From its commit or the agent's summary" }),
      field(draft, "body", "Description", { rows: 3, placeholder: "The agent's summary" }),
      box("Open it as a draft", "draft"),
    ],
    job.agent && !pull?.following && box("Give failed checks and reviews to the agent, and push its fixes", "follow"),
    hooks.length > 0 && box(`Push without my hooks (${hooks.join(", ")}), which run only in my checkout`, "skip_hooks"),
    trouble(draft),
    !pull &&
      (draft.refusal === "unsaved_work" || value.earlier_commits) &&
      box("Publish the earlier commits too", "earlier_commits"),
    el(
      "button.primary",
      { "aria-disabled": isSending },
      isSending ? "Pushing" : pull ? "Push the latest work" : "Open the pull request",
    ),
  );
}

/** @param {{job: Api.JobRow}} props */
export function PullRequest({ job }) {
  const { pull_request: pull } = job;
  const repository = grantFor(job);
  const mayPush = repository && job.has_diff && (!pull || pull.state === "open");
  return scrolling("padded", pull && standing(pull), mayPush && form(job, repository));
}
