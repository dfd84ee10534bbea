// The sealed connection to the gateway, which comes back by itself. sealing.py and session.py are its other end.

const { nacl } = window;
const PAGE = "P", GATEWAY = "G";
// The gateway beats every 15 s. After this long without a frame, nothing that it said is still believed.
const SILENCE_MS = 20_000;
const LEAST_PAUSE_MS = 250, MOST_PAUSE_MS = 5000;
// The gateway ends a connection for a frame over 2 MiB.
const MOST_BYTES = (2 << 20) - 1024;
const STORED = `orca-fleet ${location.pathname}`;

const utf8 = (text) => new TextEncoder().encode(text);
const joined = (...parts) => Uint8Array.from(parts.flatMap((part) => [...part]));
export const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
export const fromBase64 = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (letter) => letter.charCodeAt(0));

export class Failure extends Error {
  constructor({ code, message, hint }) {
    super(message);
    Object.assign(this, { code, hint });
  }
}

export function requestId() {
  const random = Array.from(nacl.randomBytes(8), (byte) => byte.toString(16).padStart(2, "0")).join("");
  return `page-${random}`;
}

function nonce(sender, count) {
  const bytes = new Uint8Array(nacl.box.nonceLength);
  bytes[0] = sender.charCodeAt(0);
  new DataView(bytes.buffer).setBigUint64(bytes.length - 8, BigInt(count));
  return bytes;
}

function deviceName() {
  const first = (...names) => names.find((name) => navigator.userAgent.includes(name));
  const browser = first("Firefox", "Edg", "Chrome", "Safari")?.replace("Edg", "Edge") ?? "A browser";
  const system = first("iPhone", "iPad", "Android", "Windows", "Mac", "Linux");
  return system ? `${browser} on ${system}` : browser;
}

/** The pairing link's facts, if the address is one. They leave the address bar, and so its history. */
function takeInvitation() {
  const { e: endpoint, k: controller, t: token } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!endpoint && !controller && !token) return null;
  history.replaceState(null, "", location.pathname);
  const whole = /^[\w-]{43}$/.test(controller) && /^[\w-]{22}$/.test(token);
  return whole && [`ws://${location.host}/`, `wss://${location.host}/`].some((own) => endpoint?.startsWith(own))
    ? { endpoint, controller, token }
    : { damaged: true };
}

/** Fires "up" with the welcome, "down" with a reason, "out" when only a new link can help, and "notice". */
export class Link extends EventTarget {
  #stored = JSON.parse(localStorage.getItem(STORED) ?? "{}");
  #invitation = null;
  #socket = null;
  #send = null;
  #calls = new Map();
  #ids = 0;
  #pause = LEAST_PAUSE_MS;
  #timer = null;
  #heardAt = 0;

  start() {
    const wake = () => {
      if (document.hidden || !this.#pairing) return;
      if (!this.#socket || Date.now() - this.#heardAt > SILENCE_MS) this.#reconnect("Connecting");
    };
    document.addEventListener("visibilitychange", wake);
    addEventListener("online", wake);
    addEventListener("hashchange", () => this.#accept() && this.#reconnect("Pairing"));
    const invited = this.#accept();
    if (this.#pairing) this.#reconnect("Connecting");
    else if (invited === null) this.#fire("out", "This browser is not paired");
  }

  /** Gives the result. `onItem` gets what comes before it. The promise has `cancel`, and `tell` for its call. */
  call(method, fields = {}, onItem = null) {
    const id = ++this.#ids;
    const promise = new Promise((resolve, reject) => {
      if (!this.#send) throw new Failure({ code: "unreachable", message: "not connected, so nothing was sent" });
      this.#send({ id, method, ...fields });
      this.#calls.set(id, { resolve, reject, onItem });
    });
    const tell = (method, fields) => this.#calls.has(id) && this.#send({ id, method, ...fields });
    const cancel = () => {
      tell("cancel");
      this.#calls.delete(id);
    };
    return Object.assign(promise, { tell, cancel });
  }

  get #pairing() {
    return this.#invitation ?? (this.#stored.controller ? this.#stored : null);
  }

  #accept() {
    const invitation = takeInvitation();
    if (!invitation?.damaged) return invitation && (this.#invitation = invitation);
    this.#fire(this.#pairing ? "notice" : "out", "This pairing link is damaged, or is for another address");
    return false;
  }

  #store(changes) {
    // Another tab may have paired since.
    this.#stored = { ...JSON.parse(localStorage.getItem(STORED) ?? "{}"), ...changes };
    localStorage.setItem(STORED, JSON.stringify(this.#stored));
  }

  #fire(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #after(milliseconds, work) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(work, milliseconds);
  }

  #hangUp() {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = this.#send = null;
    const lost = new Failure({ code: "outcome_unknown", message: "the connection was lost before an answer came" });
    for (const { reject } of this.#calls.values()) reject(lost);
    this.#calls.clear();
  }

  #lose(reason) {
    this.#hangUp();
    this.#fire("down", { reason: `${reason}. Trying again.`, since: this.#heardAt });
    this.#after(this.#pause * (1 - Math.random() / 3), () => this.#connect());
    this.#pause = Math.min(2 * this.#pause, MOST_PAUSE_MS);
  }

  #reconnect(reason) {
    this.#hangUp();
    this.#fire("down", { reason, since: this.#heardAt });
    this.#connect();
  }

  #refused({ message }) {
    this.#hangUp();
    const sentence = message[0].toUpperCase() + message.slice(1);
    this.#invitation = null;
    this.#store({ controller: null });
    this.#fire("out", sentence);
  }

  #connect() {
    this.#store({});
    if (!this.#pairing) return this.#fire("out", "This browser is not paired");
    // Kept before it is used, so that a pairing whose answer is lost still counts.
    if (!this.#stored.secret) this.#store({ secret: toBase64(nacl.box.keyPair().secretKey) });
    const pairing = this.#pairing;
    const own = nacl.box.keyPair();
    const socket = (this.#socket = new WebSocket(pairing.endpoint));
    const watch = () => this.#after(SILENCE_MS, () => this.#lose("The gateway does not answer"));
    let receive = (frame) => (receive = this.#shakeHands(socket, pairing, own, frame));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => socket.send(own.publicKey);
    socket.onclose = () => this.#lose("The gateway cannot be reached");
    socket.onmessage = ({ data }) => {
      watch();
      receive(new Uint8Array(data));
    };
    watch();
  }

  /** Returns what takes the frames that follow. */
  #shakeHands(socket, pairing, own, frame) {
    const controller = fromBase64(pairing.controller);
    const split = nacl.box.nonceLength;
    const gateway =
      frame.length > split && nacl.box.open(frame.subarray(split), frame.subarray(0, split), controller, own.secretKey);
    if (!gateway) return this.#lose("What answers is not the controller that this browser was paired with");
    const shared = nacl.box.before(gateway, own.secretKey);
    let sent = 0, received = 0;
    const send = (message) => {
      const plain = utf8(JSON.stringify(message));
      if (plain.length > MOST_BYTES) throw new Failure({ code: "bad_input", message: "that is too long to send" });
      socket.send(nacl.box.after(plain, nonce(PAGE, sent++), shared));
    };
    const device = nacl.box.keyPair.fromSecretKey(fromBase64(this.#stored.secret));
    const said = joined(own.publicKey, gateway, fromBase64(pairing.token ?? ""));
    const once = nacl.randomBytes(split);
    const proof = joined(once, nacl.box(said, once, controller, device.secretKey));
    send({ device: toBase64(device.publicKey), proof: toBase64(proof), name: deviceName() });
    return (frame) => {
      const plain = nacl.box.open.after(frame, nonce(GATEWAY, received++), shared);
      if (!plain) return this.#lose("A frame was forged or out of order");
      this.#heardAt = Date.now();
      this.#take(JSON.parse(new TextDecoder().decode(plain)), pairing, send);
    };
  }

  #take(message, { endpoint, controller }, send) {
    const call = this.#calls.get(message.id);
    if (message.beat) {
      send({ id: 0, method: "beat" });
    } else if (message.welcome) {
      this.#store({ endpoint, controller });
      [this.#invitation, this.#send, this.#pause] = [null, send, LEAST_PAUSE_MS];
      if (message.notice) this.#fire("notice", `Nothing changed: ${message.notice}`);
      this.#fire("up", message);
    } else if (message.closing?.code === "not_allowed") {
      this.#refused(message.closing);
    } else if (message.closing) {
      this.#lose(`The gateway says: ${message.closing.message}`);
    } else if ("item" in message) {
      call?.onItem(message.item);
    } else if (call) {
      this.#calls.delete(message.id);
      if (message.error) call.reject(new Failure(message.error));
      else call.resolve(message.result);
    }
  }
}

export const link = new Link();
