// Files for a draft. Each is sent to the controller as soon as it is chosen, and the draft then names it.

import { link } from "./link.js";
import { refresh, state, toast } from "./state.js";
import { el, explain, prose } from "./view.js";

/** @import {Failure} from "./link.js" */
/** @typedef {import("./drafts.js").Draft<{files: Api.Uploaded[]}>} Draft */
/** @typedef {{key: string, file: File, sent: number, failure: string, cancel: () => void}} Upload */

// So much is on its way at once: enough to fill a phone's link, and little for a tap to wait behind.
const PIECE_BYTES = 64 << 10;
const WINDOW_BYTES = 4 * PIECE_BYTES;
const THUMBNAIL_PIXELS = 132;

/** Those that are under way or have failed. @type {Set<Upload>} */
const uploads = new Set();

/** Of the photos that were chosen since the page was loaded, by name and size. @type {Map<string, ImageBitmap>} */
const thumbnails = new Map();

/** @param {{name: string, size: number}} file */
function thumbnail({ name, size }) {
  const image = thumbnails.get(`${size} ${name}`);
  const ref = (/** @type {HTMLCanvasElement | null} */ canvas) =>
    image && canvas?.getContext("2d")?.drawImage(image, 0, 0);
  return image && el("canvas", { ref, width: image.width, height: image.height, "aria-hidden": true });
}

/** @param {number} bytes */
const amount = (bytes) => (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${Math.ceil(bytes / 1e5) / 10} MB`);

/** @param {Draft} draft */
export const unfinished = (draft) => [...uploads].filter(({ key }) => key === draft.key);

/** @param {Draft} draft @param {Upload} upload */
async function send(draft, upload) {
  const { file } = upload;
  let offered = 0;
  let reading = Promise.resolve();
  const call = link.call("upload", { name: file.name, size: file.size }, (received) => {
    upload.sent = received;
    for (; offered < Math.min(file.size, received + WINDOW_BYTES); offered += PIECE_BYTES) {
      const piece = file.slice(offered, offered + PIECE_BYTES);
      const write = async () => void call.tell("bytes", {}, new Uint8Array(await piece.arrayBuffer()));
      reading = reading.then(write).catch(() => {
        call.cancel();
        fail("It cannot be read.");
      });
    }
    refresh();
  });
  const fail = (/** @type {string} */ failure) => {
    upload.failure = failure;
    refresh();
  };
  Object.assign(upload, { sent: 0, failure: "", cancel: call.cancel });
  refresh();
  try {
    const kept = await call;
    uploads.delete(upload);
    draft.change({ files: [...draft.value.files, kept] });
  } catch (failure) {
    fail(explain(/** @type {Failure} */ (failure)));
  }
}

/** @param {Draft} draft @param {Iterable<File>} files */
export function attach(draft, files) {
  const { file_bytes = 0, most_files = 0 } = state.session ?? {};
  for (const file of files) {
    if (file.size > file_bytes) {
      toast(`${file.name} has ${amount(file.size)}, and an attached file may have ${amount(file_bytes)}.`, true);
    } else if (draft.value.files.length + unfinished(draft).length >= most_files) {
      toast(`At most ${most_files} files can be attached at once.`, true);
    } else {
      const upload = { key: draft.key, file, sent: 0, failure: "", cancel: () => {} };
      uploads.add(upload);
      send(draft, upload);
      if (file.type.startsWith("image/"))
        createImageBitmap(file, { resizeWidth: THUMBNAIL_PIXELS }).then(
          (image) => thumbnails.set(`${file.size} ${file.name}`, image) && refresh(),
          () => {}, // the browser cannot show it, and the agent may still read it
        );
    }
  }
}

/** @param {Draft} draft @param {string} label */
export function attachButton(draft, label) {
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onChange = ({ currentTarget: input }) => {
    attach(draft, [...(input.files ?? [])]);
    input.value = "";
  };
  const input = el("input", {
    type: "file",
    multiple: true,
    "aria-label": "Attach files",
    disabled: draft.isSending,
    onChange,
  });
  return el("label.button.attach", el("span", { "aria-hidden": true }, label), input);
}

/** @param {Draft} draft */
export function attachedFiles(draft) {
  /** @param {{name: string, size: number}} file @param {Child} status @param {() => void} remove @param {Child} [more] */
  const row = (file, status, remove, more) =>
    el(
      "li",
      thumbnail(file),
      el("span", file.name, " ", el("small", status)),
      more,
      el(
        "button",
        { type: "button", "aria-label": `Remove ${file.name}`, disabled: draft.isSending, onClick: remove },
        "\u00d7",
      ),
    );
  const kept = draft.value.files.map((file) =>
    row(file, amount(file.size), () => draft.change({ files: draft.value.files.filter((each) => each !== file) })),
  );
  const others = unfinished(draft).map((upload) => {
    const { file, sent, failure } = upload;
    const remove = () => {
      upload.cancel();
      uploads.delete(upload);
      refresh();
    };
    const again = failure && el("button", { type: "button", onClick: () => send(draft, upload) }, "Try again");
    return row(file, failure ? prose(failure) : `${Math.floor((100 * sent) / (file.size || 1))}% sent`, remove, again);
  });
  return kept.length + others.length > 0 && el("ul.files", kept, others);
}
