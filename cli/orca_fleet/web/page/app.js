// The frame around every screen. On a phone it shows a list or a subject, and on a desktop both.

import { h } from "preact";
import { useErrorBoundary, useRef } from "preact/hooks";
import { ConfirmDialog } from "./controls.js";
import { address, current, withQuery } from "./routes.js";
import { Device, Install, ShutOut } from "./screens/device.js";
import { Group } from "./screens/group.js";
import { Inbox } from "./screens/inbox.js";
import { Job } from "./screens/job.js";
import { Jobs } from "./screens/jobs.js";
import { Plan, Plans, Task } from "./screens/plans.js";
import { Report } from "./screens/report.js";
import { Start } from "./screens/start.js";
import { Usage } from "./screens/usage.js";
import { mayLaunch, needs, refresh, state } from "./state.js";
import { el, empty, prose } from "./view.js";

/** @import {Route} from "./routes.js" */
/** @typedef {import("preact").FunctionComponent<{route: Route}>} Screen */

/** @type {Map<string, [string, Screen]>} */
const LISTS = new Map([
  ["", ["Jobs", Jobs]],
  ["plans", ["Plans", Plans]],
  ["inbox", ["Inbox", Inbox]],
  ["report", ["Report", Report]],
  ["usage", ["Usage", Usage]],
]);
/** @type {Map<string, Screen>} */
const SUBJECTS = new Map(
  Object.entries({ job: Job, task: Task, plan: Plan, group: Group, start: Start, device: Device, install: Install }),
);

/** One screen's fault leaves the others working. @param {{screen: Screen, route: Route}} props */
function Guarded({ screen, route }) {
  const [error] = useErrorBoundary((thrown) => reportError(thrown));
  return error ? empty(`This screen has failed: ${error}. Reload the page.`) : h(screen, { route });
}

/** @param {Route} list @param {boolean} hasSubject */
function header(list, hasSubject) {
  const { count } = needs();
  const needing = address([], { show: "needs" });
  document.title = count ? `(${count}) orca-fleet` : "orca-fleet";
  return el(
    "header",
    hasSubject &&
      el("a.back", { href: withQuery(list) }, el("b", { "aria-hidden": true }, "\u2039"), LISTS.get(list.kind)?.[0]),
    el("h1", "orca-fleet"),
    count > 0 && el("a.button.needs", { href: needing }, `${count} ${count === 1 ? "needs" : "need"} you`),
    mayLaunch() && el("a.button", { href: "#/start" }, "Start"),
    state.session && el("a.more", { href: "#/device", "aria-label": "This device" }, "\u22ef"),
  );
}

/** @param {Route} list */
function listTabs(list) {
  const link = (/** @type {string} */ kind, /** @type {string} */ label) =>
    el(
      "a",
      { href: address([kind]), "aria-current": kind === list.kind && "page" },
      label,
      kind === "inbox" && state.messages.size > 0 && el("i.dot", { role: "img", "aria-label": "has messages" }),
    );
  return el(
    "nav.lists",
    { "aria-label": "Lists" },
    [...LISTS].map(([kind, [label]]) => link(kind, label)),
  );
}

function toasts() {
  const shown = [...state.toasts].map((each) => {
    const onClick = () => state.toasts.delete(each) && refresh();
    return el(each.failed ? "p.failure" : "p", { onClick }, prose(each.text));
  });
  return el("div", { id: "toasts", role: "status" }, shown);
}

export function App() {
  const route = current();
  const subject = SUBJECTS.get(route.kind);
  // Beside or behind a subject stays the list that led to it.
  const list = useRef({ kind: ["task", "plan"].includes(route.kind) ? "plans" : "", name: "", tab: "", query: {} });
  if (LISTS.has(route.kind)) list.current = route;
  const { kind } = list.current;
  const screens = () => [
    el(
      "div",
      { id: "lists" },
      el(
        "section.scroll",
        { key: kind, id: kind || "jobs", tabIndex: 0 },
        h(Guarded, { screen: LISTS.get(kind)?.[1] ?? Jobs, route: list.current }),
      ),
      listTabs(list.current),
    ),
    el(
      "article",
      { id: "subject", key: `${route.kind}/${route.name}` },
      subject ? h(Guarded, { screen: subject, route }) : empty("Choose a job or a task to see it here."),
    ),
  ];
  return el(
    subject && state.loaded ? "div.app.with-subject" : "div.app",
    header(list.current, Boolean(subject) && state.loaded),
    el("p", { id: "trouble", role: "alert" }, !state.shutOut && prose(state.trouble)),
    el("main", state.shutOut ? h(ShutOut, {}) : state.loaded && screens()),
    state.confirmation && h(ConfirmDialog, {}),
    toasts(),
  );
}
