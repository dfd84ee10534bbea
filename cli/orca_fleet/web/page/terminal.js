// A job's terminal. It only watches, at the job's own size, until the person asks to type.

import { el, explain, fill } from "./dom.js";
import { fromBase64, link, toBase64 } from "./link.js";
import { Terminal } from "./vendor/xterm.js";

const FONT = 'ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace';
// In pixels. Below the least, a wide screen scrolls sideways, unless the person wants all of it in view.
const LEAST_FONT = 11, TYPING_FONT = 12, MOST_FONT = 14;
const PADDING = 12;
// As on a relay, which gives an agent no fewer columns and rows.
const LEAST_AGENT_SIZE = [80, 24];
// The gateway holds output back while too much is unshown, and hears of progress in these steps.
const REPORT_BYTES = 32 << 10;
// What a phone's keyboard lacks. An arrow is the letter that ends its sequence.
const KEYS = { Esc: "\x1b", Tab: "\t", "^C": "\x03", "\u2190": "D", "\u2193": "B", "\u2191": "A", "\u2192": "C", Enter: "\r" };

/** A cell's width and height for each pixel of the font's size. */
function cellShape() {
  const context = document.createElement("canvas").getContext("2d");
  context.font = `100px ${FONT}`;
  const { width, fontBoundingBoxAscent, fontBoundingBoxDescent } = context.measureText("W");
  return [width / 100, (fontBoundingBoxAscent + fontBoundingBoxDescent) / 100];
}

export function terminal(pane, job) {
  const [cellWidth, cellHeight] = cellShape();
  // A link that a job prints stays text.
  const screen = new Terminal({ fontFamily: FONT, theme: { background: "#0b0e13" }, linkHandler: { activate() {} } });
  const view = el("div.scroll.screen"), status = el("span"), keys = el("div.keys", { hidden: true });
  const button = (kind, label, onclick, more) => el(kind, { type: "button", onclick, ...more }, label);
  let call, typing = false, whole = false, following = true;

  const room = () => [view.clientWidth - PADDING, view.clientHeight - PADDING];
  const [leastColumns, leastRows] = job.agent ? LEAST_AGENT_SIZE : [2, 2];
  const cells = (pixels, cell, least) => Math.min(500, Math.max(least, Math.floor(pixels / cell)));
  const ownSize = () => [cells(room()[0], cellWidth * TYPING_FONT, leastColumns), cells(room()[1], Math.ceil(cellHeight * TYPING_FONT), leastRows)];

  function fit() {
    const [width, height] = room();
    const fitting = Math.floor(10 * Math.min(width / screen.cols / cellWidth, (height / screen.rows - 1) / cellHeight)) / 10;
    const typingFont = Math.min(TYPING_FONT, Math.floor(10 * width / screen.cols / cellWidth) / 10);
    screen.options.fontSize = typing ? Math.max(2, typingFont) : Math.min(MOST_FONT, Math.max(whole ? 2 : LEAST_FONT, fitting));
  }

  /** Where the screen is taller than the view, the last line with anything on it stays in sight. */
  function reveal() {
    const buffer = screen.buffer.active;
    let rows = screen.rows;
    while (rows > 1 && !buffer.getLine(buffer.viewportY + rows - 1)?.translateToString(true).trim()) rows--;
    if (following) view.scrollTop = (rows * screen.element.offsetHeight) / screen.rows + PADDING - view.clientHeight;
  }

  function applyState(state) {
    typing = state.typing;
    screen.resize(state.columns, state.rows);
    screen.options.disableStdin = !typing;
    status.textContent = state.trouble ? `Not current: ${state.trouble}` : typing ? "Typing" : "Watching";
    toggle.textContent = typing ? "Stop typing" : "Type";
    view.classList.toggle("typing", typing);
    keys.hidden = !typing;
    fit();
    if (typing) screen.focus();
  }

  function attach(toType) {
    call?.cancel();
    screen.write("\x1bc");
    keys.hidden = !toType;
    let unreported = 0;
    const own = (call = link.call("terminal", { job: job.id, size: toType ? ownSize() : null }, (item) => {
      // In the order of the output, which is parsed later than it comes.
      if (!item.data) return screen.write("", () => own === call && applyState(item));
      const data = fromBase64(item.data);
      screen.write(data, () => {
        if ((unreported += data.length) < REPORT_BYTES) return;
        own.tell("shown", { count: unreported });
        unreported = 0;
      });
    }));
    const ended = (why) => screen.write("", () => {
      [status.textContent, toggle.hidden, keys.hidden] = [why, true, true];
    });
    own.then(() => ended("It has exited"), (failure) => ended(explain(failure)));
  }

  const send = (bytes) => typing && call.tell("keys", { data: toBase64(bytes) });
  const press = (key) => screen.input(/^[A-D]$/.test(key) ? `\x1b${screen.modes.applicationCursorKeysMode ? "O" : "["}${key}` : key);
  const keepFocus = { onpointerdown: (event) => event.preventDefault() };
  const toggle = button("button.operator", "Type", () => attach(!typing), { hidden: job.mode === "structured" });
  const zoom = button("button", "Fit", () => {
    zoom.ariaPressed = String((whole = !whole));
    fit();
  });
  const page = (label, ariaLabel, pages) => button("button", label, () => screen.scrollPages(pages), { ariaLabel });

  fill(keys, Object.entries(KEYS).map(([label, key]) => button("button", label, () => press(key), keepFocus)));
  fill(pane, el("div.tools", status, page("\u25b4", "Earlier", -1), page("\u25be", "Later", 1), zoom, toggle), view, keys);
  screen.open(view);
  screen.onData((text) => send(new TextEncoder().encode(text)));
  screen.onBinary((text) => send(Uint8Array.from(text, (letter) => letter.charCodeAt(0))));
  screen.onRender(reveal);
  view.ontouchmove = view.onwheel = () => (following = false);
  view.onscroll = () => (following ||= view.scrollTop + view.clientHeight >= view.scrollHeight - 1);
  const sizes = new ResizeObserver(() => {
    if (typing) call.tell("resize", { size: ownSize() });
    fit();
    reveal();
  });
  sizes.observe(view);
  attach(false);
  return () => {
    call.cancel();
    call = null;
    sizes.disconnect();
    screen.dispose();
  };
}
