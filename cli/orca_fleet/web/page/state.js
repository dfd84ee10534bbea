// All that the screens are drawn from. Whoever changes it calls `refresh`.

/** @typedef {{title: string, text: string, label: string, act: () => void}} Confirmation */

const TOAST_MS = 4000;
// Time to read a few lines. A tap closes it sooner.
const LONG_TOAST_MS = 12_000;
// In characters. A short note of success gives way to the next.
const SHORT = 80;
const NEEDS_USER = ["waiting", "blocked"];

export const state = {
  /** @type {Api.Welcome | null} */ session: null,
  // Counts the connections, and is 0 while there is none. Whatever was read is read again when it changes.
  connection: 0,
  // The overview has come at least once.
  loaded: false,
  // Why what is shown is not current, and why this browser is shut out.
  trouble: "",
  shutOut: "",
  // The gateway's clock less ours, in milliseconds. A phone's may be off.
  skew: 0,
  /** @type {Map<string, Api.JobRow>} */ jobs: new Map(),
  /** @type {Map<string, Api.TaskRow>} */ tasks: new Map(),
  /** @type {Map<number, Api.MessageRow>} */ messages: new Map(),
  /** @type {Api.PlanRow[]} */ plans: [],
  /** @type {Api.HostRow[]} */ hosts: [],
  /** @type {Set<{text: string, failed: boolean}>} */ toasts: new Set(),
  /** @type {Confirmation | null} */ confirmation: null,
};

let draw = () => {};
let isDue = false;

/** @param {() => void} drawing */
export function drawWith(drawing) {
  draw = drawing;
  refresh();
}

export function refresh() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

/** @param {Partial<typeof state>} changes */
export function update(changes) {
  Object.assign(state, changes);
  refresh();
}

/** @param {string} text */
export function toast(text, failed = false) {
  const shown = { text, failed };
  const close = () => state.toasts.delete(shown) && refresh();
  for (const each of state.toasts)
    if (each.text === text || (each.text.length <= SHORT && !each.failed)) state.toasts.delete(each);
  state.toasts.add(shown);
  setTimeout(close, failed || text.length > SHORT ? LONG_TOAST_MS : TOAST_MS);
  refresh();
}

/** @template Key, Row @param {Map<Key, Row>} rows @param {Array<[Key, Row | null]>} pairs @param {boolean} isWhole */
function merge(rows, pairs, isWhole) {
  if (isWhole) rows.clear();
  for (const [key, row] of pairs) row ? rows.set(key, row) : rows.delete(key);
}

/** @param {Api.News} news @param {boolean} isWhole */
export function take(news, isWhole) {
  merge(state.jobs, news.jobs, isWhole);
  merge(state.tasks, news.tasks, isWhole);
  merge(state.messages, news.messages, isWhole);
  const plans = news.plans ?? (isWhole ? [] : state.plans);
  update({ plans, hosts: news.hosts, trouble: news.trouble ?? "", loaded: true });
}

/** With the gateway gone, nothing vouches for what it called live. @param {number} heardAt */
export function markUnverifiable(heardAt) {
  const word = "unverifiable";
  const since = new Date(heardAt + state.skew).toISOString();
  for (const job of state.jobs.values()) {
    if (job.verdict !== "live") continue;
    const detail = `was ${job.word}: ${job.detail}`;
    state.jobs.set(job.id, { ...job, verdict: word, category: word, word, mark: "?", since, detail, question: null });
  }
  update({ hosts: [] });
}

/** @param {{order: Array<number | string>}} one @param {{order: Array<number | string>}} other */
export function inOrder({ order }, { order: other }) {
  const at = order.findIndex((each, index) => each !== other[index]);
  return at < 0 ? 0 : order[at] < other[at] ? -1 : 1;
}

/** @param {Api.JobRow} job */
export const needsUser = (job) => NEEDS_USER.includes(job.category);

/** All that waits for a person, each thing once. */
export function needs() {
  const questions = [...state.messages.values()].filter(({ type }) => ["question", "escalation"].includes(type));
  const isAsking = (/** @type {Api.JobRow} */ job) => !job.question && questions.some(({ task }) => task === job.task);
  const jobs = [...state.jobs.values()].filter((job) => needsUser(job) && !isAsking(job));
  const gates = [...state.tasks.values()].filter((task) => task.state === "gated");
  return { jobs, gates, questions, count: jobs.length + gates.length + questions.length };
}

/** @param {string} name */
export const jobNamed = (name) => [...state.jobs.values()].find((job) => job.name === name);

// The controller decides what a device may do. These only leave out the buttons that it would refuse.
export const maySteer = () => Boolean(state.session) && state.session?.welcome.scope !== "viewer";
export const mayLaunch = () => state.session?.welcome.scope === "launcher";

/** The launcher's repository that the job is from, if it may manage that job. @param {Api.JobRow} job */
export function grantFor(job) {
  const { session } = state;
  return session?.welcome.hosts.includes(job.host)
    ? session.repositories.find(({ id }) => id === job.project)
    : undefined;
}
