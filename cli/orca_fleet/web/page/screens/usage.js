// What the agents have used, what is left of their quotas, and their accounts.

import { action } from "../controls.js";
import { hostContacts, useCall, useTicks } from "../hooks.js";
import { withQuery } from "../routes.js";
import { maySteer, state, toast } from "../state.js";
import { badge, el, empty, meter, progress, tabs, uncovered, warning } from "../view.js";

const DAY = 86400;
/** @type {Array<[string, string, number | null]>} */
const PERIODS = [
  ["day", "24 hours", DAY],
  ["week", "7 days", 7 * DAY],
  ["ever", "Ever", null],
];
const GROUPINGS = /** @type {const} */ ([
  ["agent", "Agent"],
  ["host", "Host"],
  ["job", "Job"],
  ["day", "Day"],
]);
// Nothing tells the page when tokens are spent, or when another device switches an account.
const AGAIN_SECONDS = 30;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {Api.Spending} row */
function cost({ cost_usd, cost_complete }) {
  if (cost_usd === null) return "unknown";
  const known = `$${cost_usd.toFixed(cost_usd >= 0.01 ? 2 : 4)}`;
  return cost_complete ? known : `\u2265\u00a0${known}`;
}

/** @param {Api.Spending} row */
function spending(row) {
  const tokens = [row.input_tokens, row.output_tokens, row.cache_read_tokens + row.cache_write_tokens].map(
    compact.format,
  );
  return el(
    "tr",
    el("th", row.key ?? "no job"),
    [...tokens, cost(row)].map((text) => el("td", text)),
  );
}

/** @param {Api.Quota} row */
function quota({ host, agent, account, window, remaining, resets_at }) {
  const left = remaining === null ? "not known" : `${Math.round(100 * remaining)}% left`;
  const resets = resets_at
    ? `, resets ${new Date(resets_at).toLocaleString([], { dateStyle: "short", timeStyle: "short" })}`
    : "";
  const about = el(
    "div",
    el("strong", `${agent} \u00b7 ${account}`),
    el("p.detail", `${host}, ${window}: ${left}${resets}`),
  );
  return el("li.line", about, meter(remaining ?? 0, left));
}

/** @param {Api.Usage} usage */
function spent({ by, usage, quotas, uncovered: hosts, left_out, complete }) {
  const head = el(
    "tr",
    [by, "in", "out", "cached", "cost"].map((text) => el("th", text)),
  );
  const unpriced = usage.reduce((sum, row) => sum + row.unpriced_tokens, 0);
  return [
    usage.length
      ? el("table.card.figures", el("thead", head), el("tbody", usage.map(spending)))
      : empty(complete ? "Nothing was used." : "No usage is known."),
    warning(
      unpriced > 0 && `The cost of ${compact.format(unpriced)} tokens is unknown, as their agents have reported none.`,
    ),
    uncovered(hosts),
    left_out.map(warning),
    quotas.length > 0 && [el("h2", "Quotas"), el("ul.card", quotas.map(quota))],
  ];
}

/** @param {Api.Account} row @param {number} place @param {() => void} changed */
function account({ host, agent, name, current, path }, place, changed) {
  const fields = { host, agent, name };
  const told = (/** @type {string} */ text) => () => {
    toast(text);
    changed();
  };
  const confirm = {
    title: `Remove ${name} from ${host}?`,
    text: `Its login for ${agent} is deleted there.`,
    label: "Remove",
  };
  const use =
    maySteer() &&
    action({ label: "Use", place }, "use_account", fields, told(`New ${agent} jobs on ${host} get ${name}`));
  return el(
    "li.line",
    { key: JSON.stringify(fields) },
    el("div", el("strong", name), el("p.detail", `${agent} on ${host}`)),
    current ? badge({ category: "live", word: "in use" }) : use,
    path &&
      state.session?.removes_accounts &&
      action({ label: "Remove", place, confirm }, "remove_account", fields, told(`Removed ${name}`)),
  );
}

/** @param {{route: import("../routes.js").Route}} props */
export function Usage({ route }) {
  const [period, , since] = PERIODS.find(([name]) => name === route.query.period) ?? PERIODS[1];
  const [by] = GROUPINGS.find(([name]) => name === route.query.by) ?? GROUPINGS[0];
  const triggers = [hostContacts(), useTicks(AGAIN_SECONDS)];
  const usage = useCall("usage", { by, since, utc_offset: -60 * new Date().getTimezoneOffset() }, ...triggers);
  const accounts = useCall("accounts", {}, ...triggers);
  const all = accounts.result?.accounts ?? [];
  const choices = all.filter((one) =>
    all.some((other) => other !== one && other.host === one.host && other.agent === one.agent),
  );
  return [
    tabs(
      "Period",
      PERIODS.map(([name, label]) => [label, withQuery(route, { period: name }), name === period]),
    ),
    tabs(
      "Grouping",
      GROUPINGS.map(([name, label]) => [label, withQuery(route, { by: name }), name === by]),
    ),
    progress(usage, "Asking the hosts"),
    usage.result && spent(usage.result),
    (choices.length > 0 || accounts.failure) && [
      el("h2", "Accounts"),
      progress(accounts, ""),
      choices.length > 0 &&
        el(
          "ul.card",
          choices.map((each, at) => account(each, at, accounts.again)),
        ),
    ],
  ];
}
