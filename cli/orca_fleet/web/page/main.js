// Joins the link, the address and the screens.

import { h, render } from "preact";
import { App } from "./app.js";
import { dropDrafts } from "./drafts.js";
import { dropOffline, IS_INSTALLED, keepOffline, prepare, ROOT } from "./installing.js";
import { link } from "./link.js";
import { hasStorage, invitationIn, pairing, takeHandover } from "./pairing.js";
import { current, replace } from "./routes.js";
import { noteVisit } from "./screens/report.js";
import { drawWith, markUnverifiable, state, take, toast, update } from "./state.js";
import { explain } from "./view.js";

const VISIT_MS = 60_000;
let connections = 0;

/** After an upgrade. It is tried once for a build, as a proxy may go on serving the old page. @param {string} build */
async function reloadFor(build) {
  if (build === document.documentElement.dataset.build || sessionStorage.getItem("build") === build) return;
  sessionStorage.setItem("build", build);
  await dropOffline();
  location.reload();
}

/** @type {import("./link.js").Listener} */
const listener = {
  opening() {
    let isWhole = true;
    const call = link.call("follow", {}, (news) => {
      take(news, isWhole);
      isWhole = false;
    });
    call.catch((failure) => failure.isUnsure || update({ trouble: explain(failure) }));
  },
  up(session) {
    reloadFor(session.build);
    update({ session, connection: ++connections, shutOut: "", skew: 1000 * session.now - Date.now() });
    noteVisit();
    // The page works without either, so a browser that refuses is no fault.
    if (connections === 1) Promise.allSettled([keepOffline(), navigator.storage?.persist?.()]);
  },
  down(reason, heardAt) {
    markUnverifiable(heardAt);
    update({ trouble: reason, connection: 0 });
  },
  out(reason, isFinal) {
    if (isFinal) dropDrafts(0); // the phone may be in other hands
    take({ jobs: [], tasks: [], messages: [], plans: [], hosts: [], trouble: null }, true);
    update({ shutOut: reason, session: null, connection: 0, loaded: false, confirmation: null });
  },
  notice: (text) => toast(text, true),
};

/** Returns whether the address was a pairing link. That leaves the address bar, and so its history. */
function takeInvitation() {
  const invitation = invitationIn(location.hash.slice(1));
  if (!invitation) return false;
  replace(ROOT.pathname);
  const damaged = "This pairing link is damaged, or is for another address";
  if (invitation !== "damaged") link.connect(invitation);
  else if (!pairing()) listener.out(damaged);
  else {
    listener.notice(damaged);
    if (!state.connection) link.connect();
  }
  return true;
}

/** The home screen's address names a hand-over for good, which only its first start can use. @param {string} secret */
async function startInstalled(secret) {
  const wasPaired = pairing();
  if (!wasPaired && !(await takeHandover(secret).catch(() => false))) {
    return listener.out("The key for this app could not be fetched");
  }
  if (IS_INSTALLED || !wasPaired) replace(ROOT.pathname);
  link.connect();
}

prepare();
drawWith(() => render(h(App, {}), document.body));
if (hasStorage()) {
  if (`${location.pathname}/` === ROOT.pathname) replace(ROOT.pathname + location.hash);
  link.listen(listener);
  dropDrafts();
  addEventListener("hashchange", () => takeInvitation() || update({ confirmation: null }));
  document.addEventListener("visibilitychange", noteVisit);
  setInterval(noteVisit, VISIT_MS);
  const { kind, name } = current();
  if (kind === "install") startInstalled(name);
  else if (!takeInvitation()) link.connect();
} else {
  listener.out("This browser blocks the page's storage, where it keeps its key. Allow that, and reload");
}
