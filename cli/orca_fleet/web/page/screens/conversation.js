// An agent's conversation: its messages, its tool calls folded, and the prompts that it has yet to get.

import { h } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { callText } from "../call_text.js";
import { Action, action } from "../controls.js";
import { useCall, useTicks } from "../hooks.js";
import { link } from "../link.js";
import { markdown } from "../markdown.js";
import { maySteer, state, toast } from "../state.js";
import { count, el, empty, explain, prose, scrolling, warning } from "../view.js";

/** @import {Failure} from "../link.js" */
/** @typedef {import("../drafts.js").Draft<{text: string}>} Draft */
/** @typedef {Api.BlockRow & {result?: Api.BlockRow}} Entry */

// Of blocks, at first and at most. Each tap for earlier ones gives four times as many.
const FIRST_TAIL = 200;
const MOST_TAIL = 3200;
// Another device may take a prompt back, and the overview does not tell of that.
const PROMPTS_SECONDS = 5;

/** The blocks that were last read stay until new ones come. @param {Api.JobRow} job @param {number} tail */
function useTranscript(job, tail) {
  const [read, setRead] = useState(/** @type {Api.TranscriptPage | null} */ (null));
  const [failure, setFailure] = useState(/** @type {Failure | null} */ (null));
  // A job that is only starting has no conversation yet, so a failure is tried again when its state changes.
  const [tries, setTries] = useState(0);
  useLayoutEffect(() => {
    if (failure) setTries(tries + 1);
  }, [job.word]);
  useLayoutEffect(() => {
    if (!state.connection) return;
    /** @type {Api.TranscriptPage} */
    let all = { blocks: [], earlier: false };
    const call = link.call("transcript", { job: job.id, tail }, ({ blocks, earlier }) => {
      const kept = [...all.blocks, ...blocks];
      all = { blocks: kept.slice(-MOST_TAIL), earlier: all.earlier || earlier || kept.length > MOST_TAIL };
      setRead(all);
      setFailure(null);
    });
    call.then(() => setRead(all), setFailure);
    return call.cancel;
  }, [job.id, tail, tries, state.connection]);
  return { read, failure };
}

/** Joins the parts of a message, and gives each tool call its result. @param {Api.BlockRow[]} blocks */
function entries(blocks) {
  /** @type {Entry[]} */
  const found = [];
  /** @type {Map<string, Entry>} */
  const calls = new Map();
  for (const block of blocks) {
    const last = found.at(-1);
    const call = !block.tool && calls.get(block.key);
    if (call) {
      call.result = block;
    } else if (last?.partial && last.label === block.label) {
      Object.assign(last, { text: last.text + block.text, cut: last.cut + block.cut, partial: block.partial });
    } else {
      const entry = { ...block };
      found.push(entry);
      if (block.tool && block.key) calls.set(block.key, entry);
    }
  }
  return found;
}

/** @param {{cut: number}} block */
const cutMark = ({ cut }) =>
  cut > 0 && el("p.cut", prose(`${count(cut, "more character")}: \`orca-fleet transcript\` has it all.`));

/** @param {Entry} entry */
function entryView(entry) {
  const { kind, label, text, tool, gist, result } = entry;
  if (kind === "user") return el("div.message.user", el("p.as-typed", text), cutMark(entry));
  if (kind === "assistant") return el("div.message.assistant", markdown(text), cutMark(entry));
  const hasFailed = [kind, result?.kind].includes("failed");
  // The conversation stays at its end, so what unfolds there would open below the view.
  const onToggle = (/** @type {{currentTarget: HTMLDetailsElement}} */ { currentTarget }) =>
    currentTarget.open && currentTarget.scrollIntoView({ block: "nearest" });
  return el(
    hasFailed ? "details.aside.failed" : "details.aside",
    { onToggle },
    el("summary", el("b", tool || label, tool && hasFailed && " (failed)"), " ", gist || text.slice(0, 200)),
    el("pre", tool ? callText(tool, text) : text || "(nothing)"),
    cutMark(entry),
    result && [el("pre", result.text || "(nothing)"), cutMark(result)],
  );
}

/** @param {Api.JobRow} job @param {Api.PromptRow} prompt @param {Draft} draft @param {boolean} mayEdit @param {() => void} changed @param {number} place */
function promptView(job, prompt, draft, mayEdit, changed, place) {
  const fields = { job: job.id, prompt: prompt.id };
  const putInBox = () => draft.change({ text: [prompt.text, draft.value.text].filter(Boolean).join("\n\n") });
  const edit = async (/** @type {string} */ request_id) => {
    try {
      await link.call("cancel_prompt", { ...fields, request_id });
    } catch (failure) {
      if (/** @type {Failure} */ (failure).isUnsure) putInBox(); // it may have left the queue
      throw failure;
    }
    putInBox();
    toast("It has left the queue, and is in the box");
    changed();
  };
  const told = (/** @type {string | null} */ receipt) => {
    toast(receipt ?? "The prompt is cancelled");
    changed();
  };
  const confirm = { title: "Cancel this prompt?", text: "The agent will not get it.", label: "Cancel the prompt" };
  return el(
    "div.message.user.queued",
    { key: prompt.id },
    el("p.detail", el("b", prompt.delivery), prompt.reason && [": ", prose(prompt.reason)]),
    el("p.as-typed", prompt.text),
    maySteer() &&
      el(
        "div.buttons",
        prompt.delivery === "failed" && action({ label: "Send again", place }, "retry_prompt", fields, told),
        mayEdit && !draft.isSending && h(Action, { label: "Edit", place, act: edit }),
        action({ label: "Cancel", place, confirm }, "cancel_prompt", fields, told),
      ),
  );
}

/** @param {{job: Api.JobRow, draft: Draft}} props */
function Queue({ job, draft }) {
  const [hasSome, setHasSome] = useState(false);
  const ticks = useTicks(hasSome ? PROMPTS_SECONDS : 0);
  const { result, again } = useCall("prompts", { job: job.id }, job, draft.isSending, ticks);
  const prompts = result?.prompts ?? [];
  useLayoutEffect(() => setHasSome(prompts.length > 0), [result]);
  // While the host is away the controller has a prompt's files, and would drop them with it.
  const mayEdit = (/** @type {Api.PromptRow} */ prompt) =>
    job.takes_prompts && (result?.complete || !prompt.files.length);
  return prompts.map((prompt, at) => promptView(job, prompt, draft, mayEdit(prompt), again, prompts.length - at));
}

/** What the controller knows by itself. @param {{job: Api.JobRow}} props */
function LastTurn({ job }) {
  const { result } = useCall("last_turn", { job: job.id }, job);
  if (!result?.prompt && !result?.reply) return job.verdict !== "unverifiable" && empty("Nothing has been said yet.");
  return [
    el("p.cut", "Only the start of its last prompt and its last message are known here."),
    result.prompt && el("div.message.user", el("p.as-typed", result.prompt)),
    result.reply && el("div.message.assistant", markdown(result.reply)),
  ];
}

/** @param {{job: Api.JobRow, draft: Draft}} props */
export function Conversation({ job, draft }) {
  const [tail, setTail] = useState(FIRST_TAIL);
  const { read, failure } = useTranscript(job, tail);
  const listed = useMemo(() => entries(read?.blocks ?? []), [read]);
  const isAway = job.verdict === "unverifiable";
  const earlier =
    tail < MOST_TAIL
      ? el("button", { onClick: () => setTail(4 * tail) }, "Show earlier")
      : el("p.cut", prose("Earlier messages are left out: `orca-fleet transcript --all` has them."));
  const nothing = read || failure || isAway ? h(LastTurn, { job }) : empty("Reading the conversation");
  // A reversed column stays at its end as it grows, unless the reader has scrolled away.
  return scrolling(
    "from-end",
    el(
      "div.conversation",
      read?.earlier && earlier,
      listed.length ? listed.map(entryView) : nothing,
      state.connection > 0 &&
        warning(isAway ? `${job.host} does not answer, so this may lack the latest.` : failure && explain(failure)),
      job.category === "working" && el("p.detail.doing", prose(job.detail || "working")),
      h(Queue, { job, draft }),
    ),
  );
}
