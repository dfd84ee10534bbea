// A tool's call in words. An edit in it is shown as a diff, and nothing is left out.

import { h } from "preact";
import { useMemo } from "preact/hooks";
import { wordDiffer } from "./colours.js";
import { el } from "./view.js";

// As tool_calls.py writes the arguments of an edit: what comes before, the two texts, and the rest.
const OLD_AND_NEW = /\n\n(?:old|new)_?string:[ \n]/i;
const LAST_ARGUMENTS = /(?=\n\n(?:replace_?all|allow_multiple|instruction): [^\n]*$)/i;
const ORDER = /\n\nold_?string:[ \n][\s\S]*\n\nnew_?string:[ \n]/i;
const EDITS = /^(edit|replace)$/i;
const PATCH = /^(@@|\*\*\* Begin Patch$)/m;
const LIMITS = { maxEditLength: 500, timeout: 50 };
/** @type {Record<string, string>} */
const KINDS = { "+": "added", "-": "removed" };

/** @param {string} line */
const tinted = (line) => el(`span.patch.${KINDS[line[0]] ?? ""}`, line, "\n");

/** @param {string} text @param {typeof Diff | undefined} differ */
function draw(text, differ) {
  const [start, before, end, ...more] = text.split(OLD_AND_NEW);
  if (end === undefined || more.length || !ORDER.test(text))
    return PATCH.test(text) ? text.split("\n").map(tinted) : text;
  const [after, last] = end.split(LAST_ARGUMENTS);
  const parts = differ?.diffLines(`${before}\n`, `${after}\n`, LIMITS);
  if (!parts) return text;
  const lines = parts.flatMap(({ value, added, removed }) =>
    value
      .split("\n")
      .slice(0, -1)
      .map((line) => `${added ? "+" : removed ? "-" : " "}${line}`),
  );
  return [`${start}\n\n`, lines.map(tinted), last?.slice(1)];
}

/** @param {{tool: string, text: string}} props */
function CallText({ tool, text }) {
  const differ = EDITS.test(tool) ? wordDiffer() : undefined;
  return useMemo(() => draw(text, differ), [text, differ]);
}

/** @param {string} tool @param {string} text */
export const callText = (tool, text) => h(CallText, { tool, text });
