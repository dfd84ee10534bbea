// The service worker. It serves the page as it was last loaded, so that it opens at once, and with no network too.

const CACHE = `orca-fleet ${location.pathname}`;
const PAGE = new URL(".", location.href).href;

/** A page that differs from the kept one is of another build, which the next visit loads. @param {Response} kept */
async function dropIfOld(kept) {
  const response = await fetch(PAGE);
  if (response.ok && (await response.text()) !== (await kept.text())) await caches.delete(CACHE);
}

/** @param {FetchEvent} event */
async function answer(event) {
  const isPage = event.request.mode === "navigate";
  const kept = await caches.match(isPage ? PAGE : event.request.url, { cacheName: CACHE, ignoreVary: true });
  if (kept && isPage) event.waitUntil(dropIfOld(kept.clone()).catch(() => {}));
  return kept ?? fetch(event.request);
}

/** Keeps the page and these of its files, and drops those of other builds. @param {string[]} urls */
async function keep(urls) {
  const cache = await caches.open(CACHE);
  const had = (await cache.keys()).map((each) => each.url);
  if (urls.every((url) => had.includes(url))) return;
  await cache.addAll([PAGE, ...urls]);
  await Promise.all(had.filter((url) => url !== PAGE && !urls.includes(url)).map((url) => cache.delete(url)));
}

addEventListener("fetch", (event) => {
  const { url } = event.request;
  if (url.split(/[?#]/)[0] === PAGE || url.startsWith(`${PAGE}v/`)) event.respondWith(answer(event));
});
addEventListener("message", ({ data }) => keep(data));
