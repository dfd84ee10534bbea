// xterm.js, joined to a job's terminal and sized to its view.

import { fromBase64, toBase64, utf8 } from "../bytes.js";
import { link } from "../link.js";
import { refresh } from "../state.js";
import { explain } from "../view.js";

const FONT = 'ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace';
// In pixels. Below the least, a wide screen scrolls sideways, unless the person wants all of it in view.
const LEAST_FONT = 11;
const TYPING_FONT = 12;
const MOST_FONT = 14;
const PADDING = 12;
// As on a relay, which gives an agent no fewer columns and rows.
const LEAST_AGENT_SIZE = [80, 24];
// The gateway holds output back while too much is unshown, and hears of progress in these steps.
const REPORT_BYTES = 32 << 10;
// Several round trips of a bad link.
const LATE_MS = 1500;

/** A cell's width and height for each pixel of the font's size. */
function cellShape() {
  const context = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
  context.font = `100px ${FONT}`;
  const { width, fontBoundingBoxAscent, fontBoundingBoxDescent } = context.measureText("W");
  return [width / 100, (fontBoundingBoxAscent + fontBoundingBoxDescent) / 100];
}

export class Emulator {
  typing = false;
  showsWhole = false;
  // The host has not confirmed some keys in time.
  hasLateKeys = false;
  // Why what is shown is not current, and why nothing more will come.
  trouble = "";
  ended = "";
  /** @type {ReturnType<typeof link.call<"terminal">> | null} */
  #call = null;
  #cell = cellShape();
  #isFollowing = true;
  // The numbers of the last keys that were sent, and that the host has.
  #sent = 0;
  #received = 0;
  #view;
  #job;
  #sizes;

  /** @param {typeof import("@xterm/xterm")} library @param {HTMLElement} view @param {Api.JobRow} job */
  constructor(library, view, job) {
    this.#view = view;
    this.#job = job;
    const theme = { background: "#0b0e13" };
    // A link that a job prints stays text.
    this.screen = new library.Terminal({
      fontFamily: FONT,
      theme,
      minimumContrastRatio: 4.5,
      linkHandler: { activate() {} },
    });
    this.screen.open(view);
    this.screen.onData((text) => this.#type(utf8(text)));
    this.screen.onBinary((text) => this.#type(Uint8Array.from(text, (letter) => letter.charCodeAt(0))));
    this.screen.onRender(() => this.#reveal());
    view.ontouchmove = view.onwheel = () => {
      this.#isFollowing = false;
    };
    view.onscroll = () => {
      this.#isFollowing ||= view.scrollTop + view.clientHeight >= view.scrollHeight - 1;
    };
    this.#sizes = new ResizeObserver(() => {
      if (this.typing) this.#call?.tell("resize", { size: this.#ownSize() });
      this.#fit();
      this.#reveal();
    });
    this.#sizes.observe(view);
  }

  close() {
    this.detach();
    this.#sizes.disconnect();
    this.screen.dispose();
  }

  detach() {
    this.#call?.cancel();
    this.#call = null;
    this.#setTyping(false);
  }

  /** @param {boolean} toType */
  attach(toType) {
    this.detach();
    this.ended = "";
    if (toType) {
      this.hasLateKeys = false;
      this.#received = this.#sent;
      this.screen.focus(); // an iPhone shows its keyboard only during the tap itself
    }
    const { screen } = this;
    let unreported = 0;
    /** In the order of the output, which is parsed later than it comes. @param {() => void} work */
    const inTurn = (work) => screen.write("", () => call === this.#call && work());
    screen.write("\x1bc");
    const call = link.call("terminal", { job: this.#job.id, size: toType ? this.#ownSize() : null }, (item) => {
      if ("received" in item) return this.#confirm(item.received);
      if (!("data" in item)) return inTurn(() => this.#apply(item));
      const data = fromBase64(item.data);
      screen.write(data, () => {
        unreported += data.length;
        if (unreported < REPORT_BYTES) return;
        call.tell("shown", { count: unreported });
        unreported = 0;
      });
    });
    const end = (/** @type {string} */ why) =>
      inTurn(() => {
        this.ended = why;
        this.#setTyping(false);
      });
    call.then(
      () => end("It has exited."),
      (failure) => end(explain(failure)),
    );
    this.#call = call;
  }

  /** @param {string} key */
  press(key) {
    const lead = this.screen.modes.applicationCursorKeysMode ? "\x1bO" : "\x1b[";
    this.screen.input(/^[A-D]$/.test(key) ? lead + key : key);
  }

  toggleFit() {
    this.showsWhole = !this.showsWhole;
    this.#fit();
    refresh();
  }

  /** @param {Uint8Array} bytes */
  #type(bytes) {
    if (!this.typing) return;
    const number = ++this.#sent;
    this.#call?.tell("keys", { data: toBase64(bytes), number });
    setTimeout(() => {
      if (this.#received >= number) return;
      this.hasLateKeys = true;
      refresh();
    }, LATE_MS);
  }

  /** @param {number} number */
  #confirm(number) {
    this.#received = number;
    if (!this.hasLateKeys || number < this.#sent) return;
    this.hasLateKeys = false;
    refresh();
  }

  /** @param {boolean} typing */
  #setTyping(typing) {
    this.typing = typing;
    refresh();
  }

  /** @param {Api.TerminalState} now */
  #apply(now) {
    this.trouble = now.trouble ?? "";
    this.#setTyping(now.typing);
    this.screen.resize(now.columns, now.rows);
    this.#fit();
    if (now.typing) this.screen.focus();
  }

  #room() {
    return [this.#view.clientWidth - PADDING, this.#view.clientHeight - PADDING];
  }

  /** @returns {[number, number]} */
  #ownSize() {
    const [width, height] = this.#room();
    const [columns, rows] = this.#job.agent ? LEAST_AGENT_SIZE : [2, 2];
    const cells = (/** @type {number} */ fitting, /** @type {number} */ least) =>
      Math.min(500, Math.max(least, Math.floor(fitting)));
    return [
      cells(width / (this.#cell[0] * TYPING_FONT), columns),
      cells(height / Math.ceil(this.#cell[1] * TYPING_FONT), rows),
    ];
  }

  #fit() {
    const [width, height] = this.#room();
    const { cols, rows, options } = this.screen;
    const across = Math.floor((10 * width) / cols / this.#cell[0]) / 10;
    const fitting = Math.min(across, Math.floor((10 * (height / rows - 1)) / this.#cell[1]) / 10);
    const watching = Math.min(MOST_FONT, Math.max(this.showsWhole ? 2 : LEAST_FONT, fitting));
    options.fontSize = this.typing ? Math.max(2, Math.min(TYPING_FONT, across)) : watching;
  }

  /** Where the screen is taller than the view, the last line with anything on it stays in sight. */
  #reveal() {
    const { buffer, rows, element } = this.screen;
    let used = rows;
    while (
      used > 1 &&
      !buffer.active
        .getLine(buffer.active.viewportY + used - 1)
        ?.translateToString(true)
        .trim()
    )
      used--;
    if (this.#isFollowing && element)
      this.#view.scrollTop = (used * element.offsetHeight) / rows + PADDING - this.#view.clientHeight;
  }
}
