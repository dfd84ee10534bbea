// The device's key and the controller's, which all tabs share through local storage. Nothing here ever deletes them.

import { fromBase64, toBase64, toBase64Url, utf8 } from "./bytes.js";
import { ROOT } from "./installing.js";

/** @typedef {{endpoint: string, controller: string, token?: string}} Pairing */
/** @typedef {{endpoint?: string, controller?: string, secret?: string}} Stored */

export const STORED = `orca-fleet ${ROOT.pathname}`;
// Each hand-over has a new key, which seals one box.
const NONCE = new Uint8Array(nacl.secretbox.nonceLength);

export function hasStorage() {
  try {
    store({});
    return true;
  } catch {
    return false;
  }
}

/** @returns {Stored} */
const stored = () => JSON.parse(localStorage.getItem(STORED) ?? "{}");

/** @param {Stored} changes */
export function store(changes) {
  localStorage.setItem(STORED, JSON.stringify({ ...stored(), ...changes }));
}

/** @returns {Pairing | null} */
export function pairing() {
  const { endpoint, controller } = stored();
  return endpoint && controller ? { endpoint, controller } : null;
}

/** It is stored before it is used, so that a pairing whose answer is lost still counts. */
export function deviceKey() {
  const secret = stored().secret ?? toBase64(nacl.box.keyPair().secretKey);
  store({ secret });
  return nacl.box.keyPair.fromSecretKey(fromBase64(secret));
}

export function deviceName() {
  const first = (/** @type {string[]} */ ...names) => names.find((name) => navigator.userAgent.includes(name));
  const browser = first("Firefox", "Edg", "Chrome", "Safari")?.replace("Edg", "Edge") ?? "A browser";
  const system = first("iPhone", "iPad", "Android", "Windows", "Mac", "Linux");
  return system ? `${browser} on ${system}` : browser;
}

/**
 * The facts of a pairing link, from its fragment. Null for any other address.
 * @param {string} fragment
 * @returns {Pairing | "damaged" | null}
 */
export function invitationIn(fragment) {
  if (fragment.startsWith("/")) return null;
  const { e: endpoint, k: controller, t: token } = Object.fromEntries(new URLSearchParams(fragment));
  if (!endpoint && !controller && !token) return null;
  const isWhole = /^[\w-]{43}$/.test(controller) && /^[\w-]{22}$/.test(token);
  const isOurs = [`ws://${location.host}/`, `wss://${location.host}/`].some((own) => endpoint?.startsWith(own));
  return isWhole && isOurs ? { endpoint, controller, token } : "damaged";
}

/** @param {Uint8Array} secret */
const boxName = (secret) => toBase64Url(nacl.hash(secret).subarray(0, 24));

/** The keys in a box for the gateway to keep, and the secret that opens it. handovers.py says why. */
export function sealForHandover() {
  const secret = nacl.randomBytes(nacl.secretbox.keyLength);
  const box = toBase64(nacl.secretbox(utf8(JSON.stringify(stored())), NONCE, secret));
  return { secret: toBase64Url(secret), name: boxName(secret), box };
}

/** Returns whether the gateway still had the box. @param {string} text */
export async function takeHandover(text) {
  if (!/^[\w-]{43}$/.test(text)) return false;
  const secret = fromBase64(text);
  const response = await fetch(new URL(`handover/${boxName(secret)}`, ROOT));
  const plain = response.ok && nacl.secretbox.open(new Uint8Array(await response.arrayBuffer()), NONCE, secret);
  if (plain) store(JSON.parse(new TextDecoder().decode(plain)));
  return Boolean(plain);
}
