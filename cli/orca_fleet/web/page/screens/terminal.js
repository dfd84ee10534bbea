// A job's terminal. It only watches, at the job's own size, until the person asks to type.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { onDemand } from "../hooks.js";
import { maySteer, state } from "../state.js";
import { el, empty, prose } from "../view.js";
import { Emulator } from "./emulator.js";

const xterm = onDemand(() => import("@xterm/xterm"));
// What a phone's keyboard lacks. An arrow is the letter that ends its sequence.
const KEYS = [
  ["Esc", "\x1b"],
  ["Tab", "\t"],
  ["^C", "\x03"],
  ["\u2190", "D"],
  ["\u2193", "B"],
  ["\u2191", "A"],
  ["\u2192", "C"],
  ["Enter", "\r"],
];

/** @param {Emulator} emulator */
function status({ typing, trouble, ended, hasLateKeys }) {
  const lost = hasLateKeys ? " Your last keys have not arrived." : "";
  if (!state.connection) return `Not connected, so no keys are sent.${lost}`;
  if (ended || trouble) return `${ended || `Not current: ${trouble}.`}${lost}`;
  return hasLateKeys ? lost : typing ? "Typing" : "Watching";
}

/** @param {{job: Api.JobRow}} props */
export function Terminal({ job }) {
  const library = xterm();
  const view = useRef(/** @type {HTMLElement | null} */ (null));
  const [emulator, setEmulator] = useState(/** @type {Emulator | null} */ (null));
  useLayoutEffect(() => {
    if (!library || !view.current) return;
    const made = new Emulator(library, view.current, job);
    setEmulator(made);
    return () => made.close();
  }, [library, job.id]);
  // A reconnect takes the keyboard from nobody, so it only watches.
  useLayoutEffect(
    () => (state.connection ? emulator?.attach(false) : emulator?.detach()),
    [emulator, state.connection],
  );
  if (!library)
    return empty(state.connection ? "Loading the terminal" : "This will be shown once the page is connected.");

  /** @param {string} label @param {() => void} onClick @param {import("../view.js").Props} [more] */
  const button = (label, onClick, more) => el("button", { onClick, ...more }, label);
  const mayType = maySteer() && job.mode !== "structured" && !emulator?.ended && state.connection > 0;
  const keepFocus = { onPointerDown: (/** @type {Event} */ event) => event.preventDefault() };
  return [
    el(
      "div.tools",
      emulator && [
        el(
          emulator.hasLateKeys || !state.connection ? "span.warning" : "span",
          { role: "status" },
          prose(status(emulator)),
        ),
        button("\u25b4", () => emulator.screen.scrollPages(-1), { "aria-label": "Earlier" }),
        button("\u25be", () => emulator.screen.scrollPages(1), { "aria-label": "Later" }),
        button("Fit", () => emulator.toggleFit(), { "aria-pressed": emulator.showsWhole }),
        mayType && button(emulator.typing ? "Stop typing" : "Type", () => emulator.attach(!emulator.typing)),
      ],
    ),
    el(`div.scroll.screen${emulator?.typing ? ".typing" : ""}`, { ref: view, tabIndex: 0 }),
    emulator?.typing &&
      el(
        "div.keys",
        KEYS.map(([label, key]) => button(label, () => emulator.press(key), keepFocus)),
      ),
  ];
}
