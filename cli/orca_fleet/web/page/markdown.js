// An agent's Markdown, as elements. HTML in it stays text, and its links and images are only named.

import { h } from "preact";
import { useMemo } from "preact/hooks";
import { coloured, highlighter, painted } from "./colours.js";
import { onDemand } from "./hooks.js";
import { el } from "./view.js";

/** @import {Token} from "markdown-it" */

const parser = onDemand(async () => (await import("markdown-it")).default({ html: false, breaks: true }));
const PLAIN_TAGS = ["p", "ul", "ol", "li", "blockquote", "em", "strong", "s", "thead", "tbody", "tr", "th", "td"];

/** @param {Token} token @param {Child[]} children */
function container(token, children) {
  if (token.hidden) return children;
  if (token.markup === "__") return ["__", children, "__"]; // far more often a name, as in __init__.py
  if (PLAIN_TAGS.includes(token.tag))
    return el(token.tag, { start: Number(token.attrGet("start")) || undefined }, children);
  if (token.tag === "table") return el("div.wide", { tabIndex: 0 }, el("table", children));
  if (token.type === "heading_open") return el("p.title", children);
  const target = token.attrGet("href");
  return target && token.markup !== "autolink" ? [children, " ", el("span.target", `(${target})`)] : children;
}

/** @param {Token} token @returns {Child} */
function leaf(token) {
  switch (token.type) {
    case "inline":
      return elements(token.children ?? []);
    case "code_inline":
      return el("code", token.content);
    case "fence":
    case "code_block": {
      const lines = coloured(token.content.replace(/\n$/, "").split("\n"), token.info.trim().split(/\s/)[0]);
      return el(
        "pre",
        lines.map((pieces) => [painted(pieces), "\n"]),
      );
    }
    case "softbreak":
    case "hardbreak":
      return el("br");
    case "hr":
      return el("hr");
    case "image":
      return el("span.target", `[image: ${token.content}] (${token.attrGet("src")})`);
    default:
      return token.content;
  }
}

/** @param {Token[]} tokens */
function elements(tokens) {
  /** @type {Array<{token: Token, siblings: Child[]}>} */
  const open = [];
  /** @type {Child[]} */
  let children = [];
  for (const token of tokens) {
    const outer = token.nesting < 0 && open.pop();
    if (outer) {
      outer.siblings.push(container(outer.token, children));
      children = outer.siblings;
    } else if (token.nesting > 0) {
      open.push({ token, siblings: children });
      children = [];
    } else {
      children.push(leaf(token));
    }
  }
  return children;
}

/** @param {{text: string}} props */
function Markdown({ text }) {
  const library = parser();
  const colours = /```|~~~/.test(text) && highlighter();
  const draw = () => el("div.markdown", library ? elements(library.parse(text, {})) : el("p.as-typed", text));
  return useMemo(draw, [text, library, colours]);
}

/** @param {string} text */
export const markdown = (text) => h(Markdown, { text });
