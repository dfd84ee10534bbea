// What has been typed and not yet sent. It outlasts its screen, a reload and a lost connection.
//
// A draft is sent with a request id, which it keeps until the outcome is known or it is changed. So sending it
// again takes effect only once.

import { randomId } from "./bytes.js";
import { link, OFFLINE } from "./link.js";
import { STORED } from "./pairing.js";
import { refresh, state } from "./state.js";
import { explain } from "./view.js";

/** @import {Failure} from "./link.js" */
/** @typedef {{value: object, at: number, request?: object}} Kept */

const PREFIX = `${STORED} draft `;
const KEPT_MS = 30 * 86_400_000;
// After these the host has the prompt, and the conversation lists it.
const KEPT_BY_HOST = ["not_delivered", "unconfirmed"];

/** @type {Map<string, Kept | null>} */
const cache = new Map();
/** By key: those that are on their way, and why others have failed. */
const sending = new Set();
const failures = new Map();
/** By key: the code of its last refusal, which stays while the draft is changed to suit it. */
const refusals = new Map();

addEventListener(
  "storage",
  ({ key }) => key?.startsWith(PREFIX) && cache.delete(key.slice(PREFIX.length)) && refresh(),
);

/** @param {string} key */
function read(key) {
  if (!cache.has(key)) cache.set(key, JSON.parse(localStorage.getItem(PREFIX + key) ?? "null"));
  return cache.get(key);
}

/** @param {string} key @param {Kept | null} kept */
function write(key, kept) {
  cache.set(key, kept);
  try {
    if (kept) localStorage.setItem(PREFIX + key, JSON.stringify(kept));
    else localStorage.removeItem(PREFIX + key);
  } catch {
    failures.set(key, "The browser's storage is full, so a reload would lose this.");
  }
  refresh();
}

export function dropDrafts(olderThanMs = KEPT_MS) {
  const keys = Object.keys(localStorage).flatMap((key) => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : []));
  for (const key of keys) if (Date.now() - (read(key)?.at ?? 0) >= olderThanMs) write(key, null);
}

/** @template {object} Value */
export class Draft {
  /** @param {string} key @param {Value} blank */
  constructor(key, blank) {
    this.key = key;
    this.blank = blank;
  }

  /** @returns {Value} */
  get value() {
    return { ...this.blank, ...read(this.key)?.value };
  }

  get isSending() {
    return sending.has(this.key);
  }

  /** @returns {string | undefined} */
  get refusal() {
    return refusals.get(this.key);
  }

  /** What the person should know before sending it again. @returns {string} */
  get trouble() {
    const isUnsure = read(this.key)?.request && !this.isSending;
    const advice = isUnsure ? "It may have arrived. Sent again unchanged, it still takes effect only once." : "";
    const failure = failures.get(this.key);
    return [failure === explain(OFFLINE) && state.connection ? "This has not been sent." : failure, advice]
      .join(" ")
      .trim();
  }

  /** @param {Partial<Value>} changes */
  change(changes) {
    failures.delete(this.key);
    write(this.key, { value: { ...read(this.key)?.value, ...changes }, at: Date.now() });
  }

  /**
   * Gives the result, and empties the draft. After a failure it gives undefined, and the draft stays.
   * @template {Method} M
   * @param {M} method
   * @param {Fields<M>} fields
   * @param {(item: Item<M>) => void} [onItem]
   * @returns {Promise<Result<M> | undefined>}
   */
  async send(method, fields, onItem) {
    const { key } = this;
    if (this.isSending) return undefined;
    const before = read(key) ?? { value: {}, at: Date.now() };
    const request = /** @type {Fields<M>} */ (before.request ?? { ...fields, request_id: `page-${randomId()}` });
    sending.add(key);
    failures.delete(key);
    write(key, { ...before, request });
    try {
      const result = await link.call(method, request, onItem);
      write(key, null);
      return result;
    } catch (thrown) {
      const failure = /** @type {Failure} */ (thrown);
      failures.set(key, explain(failure));
      refusals.set(key, failure.code);
      if (failure === OFFLINE) write(key, before);
      else if (["prompt", "review"].includes(method) && KEPT_BY_HOST.includes(failure.code)) write(key, null);
      else if (!failure.isUnsure) write(key, { ...before, request: undefined });
      return undefined;
    } finally {
      sending.delete(key);
      refresh();
    }
  }
}
