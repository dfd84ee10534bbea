// Buttons and boxes that change something.

import { h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { randomId } from "./bytes.js";
import { link, OFFLINE } from "./link.js";
import { state, toast, update } from "./state.js";
import { el, explain, warning } from "./view.js";

/** @import {Draft} from "./drafts.js" */
/** @import {Failure} from "./link.js" */

// A button that has only just appeared or moved was not what the finger was aiming at.
const UNARMED_MS = 500;

/** False for a moment at first, and again whenever `place` changes. @param {unknown} place */
function useArmed(place) {
  const [armed, setArmed] = useState(/** @type {{place: unknown} | null} */ (null));
  useLayoutEffect(() => {
    const timer = setTimeout(() => setArmed({ place }), UNARMED_MS);
    return () => {
      clearTimeout(timer);
      setArmed(null);
    };
  }, [place]);
  return armed !== null && armed.place === place;
}

/**
 * @typedef {object} Look
 * @property {Child} label
 * @property {string} [kind] Its classes.
 * @property {unknown} [place] Whatever changes when the button moves.
 * @property {{title: string, text: string, label: string}} [confirm] Asks first.
 */

/**
 * It is never `disabled`, which would take the keyboard's focus away.
 * @param {Look & {act: (requestId: string) => Promise<unknown>}} props
 */
export function Action({ label, kind = "", place, confirm, act }) {
  const isArmed = useArmed(place);
  const [isBusy, setBusy] = useState(false);
  const attempt = useRef({ id: "", isBusy: false }).current;

  async function run() {
    if (attempt.isBusy) return;
    attempt.id ||= `page-${randomId()}`;
    attempt.isBusy = true;
    setBusy(true);
    try {
      await act(attempt.id);
      attempt.id = "";
    } catch (thrown) {
      const failure = /** @type {Failure} */ (thrown);
      if (!failure.isUnsure && failure !== OFFLINE) attempt.id = "";
      toast(explain(failure), true);
    }
    // The second tap of a pair may come after a quick answer.
    setTimeout(() => {
      attempt.isBusy = false;
      setBusy(false);
    }, UNARMED_MS);
  }

  const onClick = () => isArmed && !isBusy && (confirm ? update({ confirmation: { ...confirm, act: run } }) : run());
  return el(`button.${kind}`, { type: "button", "aria-disabled": !isArmed || isBusy, onClick }, label);
}

/**
 * A button for one call.
 * @template {Method} M
 * @param {Look} look
 * @param {M} method
 * @param {Fields<M>} fields
 * @param {string | ((result: Result<M>) => void)} done What to say, or to do.
 */
export function action(look, method, fields, done) {
  const act = async (/** @type {string} */ request_id) => {
    const result = await link.call(method, { ...fields, request_id });
    typeof done === "string" ? toast(done) : done(result);
  };
  return h(Action, { key: method + JSON.stringify(fields), ...look, act });
}

export function ConfirmDialog() {
  const { confirmation } = state;
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => dialog.current?.showModal(), []);
  if (!confirmation) return null;
  const close = () => update({ confirmation: null });
  const act = async () => {
    dialog.current?.close();
    confirmation.act();
  };
  return el(
    "dialog",
    { ref: dialog, onClose: close, "aria-label": confirmation.title },
    el("h2", confirmation.title),
    el("p", confirmation.text),
    el(
      "div.buttons",
      el("button", { onClick: () => dialog.current?.close() }, "Cancel"),
      h(Action, { label: confirmation.label, kind: "danger", act }),
    ),
  );
}

/** A box that grows with its text. @param {import("./view.js").Props & {value: string}} props */
export function TextBox(props) {
  const box = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useLayoutEffect(() => {
    if (!box.current?.offsetParent) return;
    box.current.style.height = "";
    box.current.style.height = `${box.current.scrollHeight + 2}px`;
  }, [props.value]);
  useLayoutEffect(() => {
    if (props.autofocus) box.current?.focus();
  }, []);
  return el("textarea", { rows: 1, ref: box, ...props });
}

/**
 * A box and its Send button. With a keyboard Enter sends, and on a phone it starts a line.
 * @param {Draft<{text: string}>} draft
 * @param {string} label
 * @param {(text: string) => unknown} send
 * @param {{before?: Child, after?: Child, isHeld?: boolean}} [more]
 */
export function composer(draft, label, send, { before, after, isHeld = false } = {}) {
  /** @param {Event} event */
  const onSubmit = (event) => {
    event.preventDefault();
    if (draft.value.text.trim() && !draft.isSending && !isHeld) send(draft.value.text);
  };
  const box = h(TextBox, {
    value: draft.value.text,
    placeholder: label,
    "aria-label": label,
    required: true,
    readOnly: draft.isSending,
    onInput: (event) => draft.change({ text: event.currentTarget.value }),
    onKeyDown: (event) => {
      const isPlain = event.key === "Enter" && !event.shiftKey && !event.isComposing;
      if (!isPlain || matchMedia("(pointer: coarse)").matches) return;
      event.preventDefault();
      event.currentTarget.form.requestSubmit();
    },
  });
  const button = el(
    "button.primary",
    { "aria-disabled": draft.isSending || isHeld },
    draft.isSending ? "Sending" : "Send",
  );
  return el("form.composer", { key: draft.key, onSubmit }, trouble(draft), el("div", before, box, button, after));
}

/** @param {Draft<any>} draft */
export const trouble = (draft) => el("div.trouble", { role: "alert" }, warning(draft.trouble));

/**
 * A labelled line or box of a form.
 * @template {string} Name
 * @param {Draft<Record<Name, string>>} draft
 * @param {Name} name
 * @param {string} label
 * @param {import("./view.js").Props} [more] With `rows` it is a box.
 */
export function field(draft, name, label, more = {}) {
  /** @type {import("./view.js").Props & {value: string}} */
  const props = {
    ...more,
    name,
    value: draft.value[name],
    readOnly: draft.isSending,
    onInput: (event) => draft.change(/** @type {any} */ ({ [name]: event.currentTarget.value })),
  };
  return el(
    "label.field",
    el("span", label),
    more.rows ? h(TextBox, props) : el("input", { autocomplete: "off", ...props }),
  );
}

/** @param {Child} label @param {boolean} checked @param {(checked: boolean) => void} change */
export const checkbox = (label, checked, change, disabled = false) =>
  el(
    "label.check",
    el("input", { type: "checkbox", checked, disabled, onChange: (event) => change(event.currentTarget.checked) }),
    el("span", label),
  );

/** @param {string} label @param {string} value @param {Array<[string, string]>} options @param {(value: string) => void} change */
export const select = (label, value, options, change, disabled = false) =>
  el(
    "label.field",
    el("span", label),
    el(
      "select",
      { name: label.toLowerCase(), value, disabled, onChange: (event) => change(event.currentTarget.value) },
      options.map(([each, text]) => el("option", { key: each, value: each }, text)),
    ),
  );
