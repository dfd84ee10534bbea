// What a browser needs to put the page on a home screen, and to open it with no network.

export const ROOT = new URL(document.documentElement.dataset.root ?? "", location.href);
// Apple's home screen shares no storage with the browser. Its manifest names no address, so the current one is installed.
export const IS_APPLE = "standalone" in navigator;
export const IS_INSTALLED = Reflect.get(navigator, "standalone") || matchMedia("(display-mode: standalone)").matches;

/** The browser's own offer to install the page, once it has made one. @type {{event?: InstallEvent}} */
export const offer = {};

export function prepare() {
  const href = new URL(IS_APPLE ? "apple.webmanifest" : "app.webmanifest", ROOT).href;
  document.head.append(Object.assign(document.createElement("link"), { rel: "manifest", href }));
  addEventListener("beforeinstallprompt", (event) => {
    offer.event = event;
  });
}

/** Only a page that is served over TLS or on loopback can. */
export async function keepOffline() {
  if (!navigator.serviceWorker) return;
  const rules = { createScriptURL: (/** @type {string} */ _) => new URL("worker.js", ROOT).href };
  const policy = typeof trustedTypes === "undefined" ? rules : trustedTypes.createPolicy("worker", rules);
  await navigator.serviceWorker.register(policy.createScriptURL(""));
  const files = [...document.querySelectorAll("link")].filter((each) => each.rel !== "manifest");
  (await navigator.serviceWorker.ready).active?.postMessage(files.map((each) => each.href));
}

/** So that a reload gets the gateway's own build. The cache has the name that worker.js gives it. */
export const dropOffline = () => globalThis.caches?.delete(`orca-fleet ${ROOT.pathname}worker.js`);
