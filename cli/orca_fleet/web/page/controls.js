// Buttons and boxes that change something. A viewer's page leaves them out; the controller would refuse them anyway.

import { el, explain, toast } from "./dom.js";
import { link, requestId } from "./link.js";

// A button that has only just appeared was not what the finger was aiming at.
const UNARMED_MS = 500;
// By subject: what has been typed and not yet sent, and the id of a request whose outcome is not known.
const drafts = new Map();

/** Says how it went, and whether it succeeded. */
async function perform(method, fields, done, onFailure = () => {}) {
  try {
    toast((await link.call(method, fields)) ?? done);
    return true;
  } catch (failure) {
    onFailure(failure);
    toast(explain(failure), true);
    return false;
  }
}

export function action(kind, label, method, fields, done, after = () => {}) {
  const button = el(`button.operator${kind}`, { type: "button", disabled: true }, label);
  setTimeout(() => (button.disabled = false), UNARMED_MS);
  button.onclick = async () => {
    button.disabled = true;
    if (await perform(method, fields, done)) after();
    button.disabled = false;
  };
  return button;
}

/** Text that fails stays in the box. Sent again after a lost connection, it still takes effect only once. */
export function composer(subject, placeholder, method, fields, done) {
  if (!drafts.has(subject)) drafts.set(subject, { text: "" });
  const draft = drafts.get(subject);
  const box = el("textarea", { placeholder, ariaLabel: placeholder, rows: 1, value: draft.text });
  const button = el("button.primary", "Send");
  const form = el("form.composer.operator", box, button);
  box.oninput = () => Object.assign(draft, { text: box.value, id: null });
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!box.value.trim() || button.disabled) return;
    button.disabled = box.readOnly = true;
    const request = { ...fields, text: box.value, request_id: (draft.id ??= requestId()) };
    const failed = ({ code }) => ["outcome_unknown", "unreachable"].includes(code) || (draft.id = null);
    if (await perform(method, request, done, failed)) Object.assign(draft, { text: (box.value = ""), id: null });
    button.disabled = box.readOnly = false;
  };
  return form;
}

/** Each names the question that is shown, so none can answer a later one. */
export function answers(job, { all }) {
  const { id: question, kind, options } = job.question;
  const reply = (style, label, fields) =>
    action(style, label, "answer", { job: job.id, question, ...fields }, `Answered ${job.name}`);
  const own = (placeholder) => all && composer(question, placeholder, "answer", { job: job.id, question }, `Answered ${job.name}`);
  if (kind === "screen") return el("div.answers", options.map((key) => reply("", key, { text: key })), own("Or one character"));
  const picks = options.map((option, index) => reply(".option", option, { text: String(index + 1) }));
  if (kind === "question") return el("div.answers", picks, own("Or in your own words"));
  // Any other dialog may be about a mode or a setting, which Allow never changes.
  if (kind === "dialog" && picks.length > 0) return el("div.answers", picks);
  return el("div.answers", reply(".primary", "Allow", { allow: true }), reply("", "Deny", { allow: false }), picks);
}
