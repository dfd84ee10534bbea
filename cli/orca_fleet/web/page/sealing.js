// The page's half of the handshake, and the frames after it. session.py and sealing.py are the other end.

import { fromBase64, joined, toBase64, utf8 } from "./bytes.js";
import { deviceKey, deviceName } from "./pairing.js";

/** @param {"P" | "G"} sender @param {number} count */
function nonce(sender, count) {
  const bytes = new Uint8Array(nacl.box.nonceLength);
  bytes[0] = sender.charCodeAt(0);
  new DataView(bytes.buffer).setBigUint64(bytes.length - 8, BigInt(count));
  return bytes;
}

/**
 * Takes the gateway's first frame. Null unless that proves that it speaks for the pairing's controller.
 * @param {import("./pairing.js").Pairing} pairing
 * @param {import("tweetnacl").BoxKeyPair} own The key of this connection.
 * @param {Uint8Array} frame
 */
export function shakeHands(pairing, own, frame) {
  const controller = fromBase64(pairing.controller);
  const split = nacl.box.nonceLength;
  const gateway =
    frame.length > split && nacl.box.open(frame.subarray(split), frame.subarray(0, split), controller, own.secretKey);
  if (!gateway) return null;
  const shared = nacl.box.before(gateway, own.secretKey);
  const device = deviceKey();
  const said = joined(own.publicKey, gateway, fromBase64(pairing.token ?? ""));
  const once = nacl.randomBytes(split);
  const proof = joined(once, nacl.box(said, once, controller, device.secretKey));
  let sent = 0;
  let received = 0;
  return {
    credentials: utf8(
      JSON.stringify({ device: toBase64(device.publicKey), proof: toBase64(proof), name: deviceName() }),
    ),
    close: (/** @type {Uint8Array} */ plain) => new Uint8Array(nacl.box.after(plain, nonce("P", sent++), shared)),
    open: (/** @type {Uint8Array} */ sealed) => nacl.box.open.after(sealed, nonce("G", received++), shared),
  };
}
