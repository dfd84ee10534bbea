// The connection to the gateway, which comes back by itself, and the calls on it.

import { joined, utf8 } from "./bytes.js";
import { pairing, STORED, store } from "./pairing.js";
import { shakeHands } from "./sealing.js";

/** @import {Pairing} from "./pairing.js" */
/**
 * @typedef {object} Listener
 * @property {() => void} opening The first calls may be made, if they are small. They save a round trip.
 * @property {(welcome: Api.Welcome) => void} up
 * @property {(reason: string, heardAt: number) => void} down
 * @property {(reason: string, isFinal?: boolean) => void} out Only a new pairing can help.
 * @property {(text: string) => void} notice
 */

// The gateway beats every 15 s. After this long without a frame, nothing that it said is still believed.
const SILENCE_MS = 20_000;
// The overview comes every 3 s. A page that wakes after longer than this has most likely lost its socket.
const ASLEEP_MS = 5000;
const LEAST_PAUSE_MS = 250;
const MOST_PAUSE_MS = 5000;
// The gateway ends a connection for a frame over 2 MiB.
const MOST_BYTES = (2 << 20) - 1024;

export class Failure extends Error {
  /** @param {{code: string, message: string, hint?: string}} error */
  constructor({ code, message, hint = "" }) {
    super(message);
    this.code = code;
    this.hint = hint;
  }

  /** Whether the request may have taken effect all the same, or may yet. */
  get isUnsure() {
    return ["outcome_unknown", "unreachable", "timeout"].includes(this.code);
  }
}

export const OFFLINE = new Failure({ code: "offline", message: "Not connected, so nothing was sent" });
const LOST = new Failure({ code: "outcome_unknown", message: "The connection was lost before an answer came" });

class Link {
  /** @type {Listener | undefined} */ #listener;
  /** @type {Pairing | null} */ #invitation = null;
  /** @type {WebSocket | null} */ #socket = null;
  /** @type {((plain: Uint8Array) => void) | null} */ #send = null;
  /** @type {Map<number, {resolve: Function, reject: Function, onItem?: Function}>} */ #calls = new Map();
  #isWelcome = false;
  #isOpening = false;
  #ids = 0;
  #pause = LEAST_PAUSE_MS;
  #timer = 0;
  #heardAt = 0;

  /** @param {Listener} listener */
  listen(listener) {
    this.#listener = listener;
    const wake = () => {
      const isStale = this.#socket ? this.#isWelcome && Date.now() - this.#heardAt > ASLEEP_MS : true;
      if (!document.hidden && isStale && pairing()) this.connect();
    };
    document.addEventListener("visibilitychange", wake);
    addEventListener("online", wake);
    addEventListener("offline", () => this.#isWelcome && this.connect());
    // Another tab has paired.
    addEventListener("storage", ({ key }) => key === STORED && !this.#socket && this.connect());
  }

  /** @param {Pairing | null} invitation */
  connect(invitation = this.#invitation) {
    this.#invitation = invitation;
    this.#hangUp();
    this.#listener?.down(invitation ? "Pairing" : "Connecting", this.#heardAt);
    this.#dial();
  }

  /**
   * `onItem` gets what comes before the result. A call that is cancelled never ends.
   * @template {Method} M
   * @param {M} method
   * @param {Fields<M> & {request_id?: string}} fields
   * @param {(item: Item<M>) => void} [onItem]
   */
  call(method, fields, onItem) {
    const id = ++this.#ids;
    /** @type {Promise<Result<M>>} */
    const promise = new Promise((resolve, reject) => {
      if (!this.#isWelcome && !this.#isOpening) throw OFFLINE;
      this.#write({ id, method, ...fields });
      this.#calls.set(id, { resolve, reject, onItem });
    });
    /** @param {string} method @param {object} [fields] @param {Uint8Array} [raw] */
    const tell = (method, fields, raw) => this.#calls.has(id) && this.#write({ id, method, ...fields }, raw);
    const cancel = () => {
      tell("cancel");
      this.#calls.delete(id);
    };
    return Object.assign(promise, { tell, cancel });
  }

  /** @param {object} message @param {Uint8Array} [raw] */
  #write(message, raw) {
    // Half of a surrogate pair is no UTF-8. The encoder replaces it, but only before JSON has escaped it.
    const whole = (/** @type {string} */ _, /** @type {unknown} */ value) =>
      typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\ufffd") : value;
    const text = JSON.stringify(message, whole);
    const plain = raw ? joined(utf8(`${text}\n`), raw) : utf8(text);
    if (plain.length > MOST_BYTES) throw new Failure({ code: "bad_input", message: "That is too long to send" });
    this.#send?.(plain);
  }

  /** @param {number} milliseconds @param {() => void} work */
  #after(milliseconds, work) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(work, milliseconds);
  }

  #hangUp() {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = this.#send = null;
    this.#isWelcome = false;
    for (const { reject } of this.#calls.values()) reject(LOST);
    this.#calls.clear();
  }

  /** @param {string} reason */
  #lose(reason) {
    this.#hangUp();
    this.#listener?.down(`${reason}. Trying again.`, this.#heardAt);
    this.#after(this.#pause * (1 - Math.random() / 3), () => this.#dial());
    this.#pause = Math.min(2 * this.#pause, MOST_PAUSE_MS);
  }

  /** A pairing that the browser has had before stays, whatever becomes of a new link. @param {string} reason */
  #refused(reason, isFinal = false) {
    const wasInvited = this.#invitation;
    this.#hangUp();
    this.#invitation = null;
    if (wasInvited && pairing()) {
      this.#listener?.notice(reason);
      this.#dial();
    } else {
      this.#listener?.out(reason, isFinal);
    }
  }

  #dial() {
    const known = this.#invitation ?? pairing();
    if (!known) return this.#listener?.out("This browser is not paired");
    const own = nacl.box.keyPair();
    const socket = new WebSocket(known.endpoint);
    const watch = () => this.#after(SILENCE_MS, () => this.#lose("The gateway does not answer"));
    /** @type {ReturnType<typeof shakeHands>} */
    let seal = null;
    this.#socket = socket;
    socket.binaryType = "arraybuffer";
    socket.onopen = () => socket.send(new Uint8Array(own.publicKey));
    socket.onclose = () => this.#lose("The gateway cannot be reached");
    socket.onmessage = ({ data }) => {
      watch();
      if (seal) return this.#take(seal.open(new Uint8Array(data)), known);
      seal = shakeHands(known, own, new Uint8Array(data));
      if (!seal) {
        const what = known.token ? "This pairing link is" : "This browser is paired";
        return this.#refused(`${what} for another controller than the one that answers here`);
      }
      const { close, credentials } = seal;
      this.#send = (plain) => socket.send(close(plain));
      this.#send(credentials);
      this.#isOpening = true;
      this.#listener?.opening();
      this.#isOpening = false;
    };
    watch();
  }

  /** @param {Uint8Array | null} plain @param {Pairing} known */
  #take(plain, { endpoint, controller }) {
    if (!plain) return this.#lose("A frame was forged or out of order");
    this.#heardAt = Date.now();
    const message = JSON.parse(new TextDecoder().decode(plain));
    const call = this.#calls.get(message.id);
    if (message.beat) {
      this.#write({ id: 0, method: "beat" });
    } else if (message.welcome) {
      store({ endpoint, controller });
      this.#invitation = null;
      this.#isWelcome = true;
      this.#pause = LEAST_PAUSE_MS;
      if (message.notice) this.#listener?.notice(`Nothing changed: ${message.notice}`);
      this.#listener?.up(message);
    } else if (message.closing?.code === "not_allowed") {
      // A connection is also cut when another tab pairs again, so only a new one can tell.
      if (this.#isWelcome) this.connect();
      else this.#refused(message.closing.message.replace(/^this/, "This"), true);
    } else if (message.closing) {
      this.#lose(`The gateway says: ${message.closing.message}`);
    } else if ("item" in message) {
      call?.onItem?.(message.item);
    } else if (call) {
      this.#calls.delete(message.id);
      if (message.error) call.reject(new Failure(message.error));
      else call.resolve(message.result);
    }
  }
}

export const link = new Link();
