// Every screen has an address: #/KIND/NAME/TAB?QUERY. The relay's alerts link to some of them.

import { jobNamed, refresh, state } from "./state.js";

/** @typedef {{kind: string, name: string, tab: string, query: Record<string, string>}} Route */

/** @returns {Route} */
export function current() {
  const url = new URL(location.hash.startsWith("#/") ? `.${location.hash.slice(1)}` : "", "http://page.invalid/");
  const decoded = (/** @type {string} */ part) => new URLSearchParams(`=${part.replaceAll("+", "%2B")}`).get("") ?? "";
  const [kind = "", name = "", tab = ""] = url.pathname.slice(1).split("/").map(decoded);
  return { kind, name, tab, query: Object.fromEntries(url.searchParams) };
}

/** Empty parts and values are left out. @param {string[]} parts @param {Record<string, string>} [query] */
export function address(parts, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${parts.filter(Boolean).map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

/** The route's own address, with these changes to its query. @param {Route} route @param {Record<string, string>} changes */
export const withQuery = ({ kind, name, tab, query }, changes = {}) =>
  address([kind, name, tab], { ...query, ...changes });

/** Goes there with no new step in the history. @param {string} hash */
export function replace(hash) {
  history.replaceState(null, "", hash);
  refresh();
}

/** The address of the task, the plan or the job that has this name. @param {string} name */
export function subject(name) {
  if (state.tasks.has(name)) return address(["task", name]);
  if (state.plans.some((plan) => plan.name === name)) return address(["plan", name]);
  return address(["job", jobNamed(name)?.id ?? name]);
}
