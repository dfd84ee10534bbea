// What the agents have used, what is left of their quotas, and which account new jobs get.

import { action } from "./controls.js";
import { byId, el, explain, fill, meter, tabs } from "./dom.js";
import { link } from "./link.js";

const DAY = 86400;
const PERIODS = { day: DAY, week: 7 * DAY, ever: null };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

const spent = el("div"), accounts = el("div");
const chosen = {};
let reading = null;

const uncovered = (hosts) => hosts.length > 0 && el("p.uncovered", `Not covered, as they could not be asked: ${hosts.join(", ")}`);
const failureIn = (element) => (failure) => fill(element, el("p.empty", explain(failure)));

function cost({ cost_usd, cost_complete }) {
  if (cost_usd === null) return "unknown";
  const known = `$${cost_usd.toFixed(cost_usd >= 0.01 ? 2 : 4)}`;
  return cost_complete ? known : `\u2265\u00a0${known}`;
}

function unpriced(usage) {
  const tokens = usage.reduce((sum, row) => sum + row.unpriced_tokens, 0);
  return tokens > 0 && el("p.uncovered", `The cost of ${compact.format(tokens)} tokens is unknown, as their agents have reported none.`);
}

function spending(row) {
  const tokens = [row.input_tokens, row.output_tokens, row.cache_read_tokens + row.cache_write_tokens].map(compact.format);
  return el("tr", el("th", row.key ?? "no job"), [...tokens, cost(row)].map((text) => el("td", text)));
}

function quota({ host, agent, account, window, remaining, resets_at }) {
  const left = remaining === null ? "not known" : `${Math.round(100 * remaining)}% left`;
  const resets = resets_at ? `, resets ${new Date(resets_at).toLocaleString([], { dateStyle: "short", timeStyle: "short" })}` : "";
  const about = el("div", el("strong", `${agent} \u00b7 ${account}`), el("p.detail", `${host}, ${window}: ${left}${resets}`));
  return el("li.line", about, meter(remaining ?? 0, left));
}

function readUsage() {
  if (!chosen.by) return;
  reading?.cancel();
  fill(spent, el("p.empty", "Asking the hosts"));
  reading = link.call("usage", { by: chosen.by, since: PERIODS[chosen.period] });
  reading.then(({ usage, quotas, uncovered: hosts, left_out, complete }) => {
    const nothing = complete ? "Nothing was used." : "No usage is known.";
    const head = el("tr", [chosen.by, "in", "out", "cached", "cost"].map((text) => el("th", text)));
    fill(
      spent,
      usage.length ? el("table.card", el("thead", head), el("tbody", usage.map(spending))) : el("p.empty", nothing),
      unpriced(usage),
      uncovered(hosts),
      left_out.map((text) => el("p.uncovered", text)),
      quotas.length > 0 && [el("h2", "Quotas"), el("ul.card", quotas.map(quota))],
    );
  }, failureIn(spent));
}

function account({ host, agent, name, current }) {
  const use = () => action("", "Use", "switch", { host, agent, name }, `New ${agent} jobs on ${host} get ${name}`, readAccounts);
  const about = el("div", el("strong", name), el("p.detail", `${agent} on ${host}`));
  return el("li.line", about, current ? el("span.badge.live", "in use") : use());
}

function readAccounts() {
  link.call("accounts").then(({ accounts: listed }) => {
    const choices = listed.filter((one) => listed.some((other) => other !== one && other.host === one.host && other.agent === one.agent));
    fill(accounts, choices.length > 0 && [el("h2", "Accounts"), el("ul.card", choices.map(account))]);
  }, failureIn(accounts));
}

const chooser = (what, labels) =>
  tabs(el("div.tabs"), labels, (name) => {
    chosen[what] = name;
    readUsage();
  });
const periods = chooser("period", { day: "24 hours", week: "7 days", ever: "Ever" });
const groupings = chooser("by", { agent: "Agent", host: "Host", job: "Job", day: "Day" });
fill(byId("usage"), periods, groupings, spent, accounts);

export function read() {
  if (!chosen.period) periods.choose("week");
  groupings.choose(chosen.by ?? "agent");
  readAccounts();
}
