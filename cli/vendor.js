// Copies the page's libraries and their licences out of node_modules, unchanged. With --check it only compares.

import { existsSync, readFileSync, writeFileSync } from "node:fs";

const FILES = {
  "preact.js": "preact/dist/preact.mjs",
  "preact-hooks.js": "preact/hooks/dist/hooks.mjs",
  "preact.LICENSE": "preact/LICENSE",
  "nacl-fast.min.js": "tweetnacl/nacl-fast.min.js",
  "tweetnacl.LICENSE": "tweetnacl/LICENSE",
  "xterm.js": "@xterm/xterm/lib/xterm.mjs",
  "xterm.css": "@xterm/xterm/css/xterm.css",
  "xterm.LICENSE": "@xterm/xterm/LICENSE",
  "diff.min.js": "diff/dist/diff.min.js",
  "diff.LICENSE": "diff/LICENSE",
  "highlight.min.js": "@highlightjs/cdn-assets/es/highlight.min.js",
  "highlight.LICENSE": "@highlightjs/cdn-assets/LICENSE",
  "markdown-it.min.js": "markdown-it/dist/browser/markdown-it.esm.min.mjs",
  "markdown-it.LICENSE": "markdown-it/LICENSE",
  // These are inside markdown-it's file.
  "entities.LICENSE": "entities/LICENSE",
  "linkify-it.LICENSE": "linkify-it/LICENSE",
  "mdurl.LICENSE": "mdurl/LICENSE",
  "punycode.LICENSE": "punycode.js/LICENSE-MIT.txt",
  "uc.micro.LICENSE": "uc.micro/LICENSE.txt",
};

for (const [name, source] of Object.entries(FILES)) {
  const wanted = readFileSync(new URL(`../node_modules/${source}`, import.meta.url));
  const path = new URL(`orca_fleet/web/page/vendor/${name}`, import.meta.url);
  if (!process.argv.includes("--check")) {
    writeFileSync(path, wanted);
  } else if (!existsSync(path) || !wanted.equals(readFileSync(path))) {
    console.error(`vendor/${name} differs from ${source}. Run: npm run vendor`);
    process.exitCode = 1;
  }
}
