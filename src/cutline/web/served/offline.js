// A browser that keeps an exported site for this address asks here for its service worker's
// update. This one removes that site, so that the server's own page shows.

async function leave() {
  for (const name of await caches.keys()) {
    if (!name.startsWith(`cutline ${registration.scope} `)) continue;
    // The browser's ordinary cache has copies too.
    for (const { url } of await (await caches.open(name)).keys()) {
      if (/\.(html|css|js)$/.test(url)) await fetch(url, { cache: "reload" });
    }
    await caches.delete(name);
  }
  await registration.unregister();
  for (const tab of await clients.matchAll()) tab.navigate(tab.url);
}

addEventListener("install", () => skipWaiting());
addEventListener("activate", (event) => event.waitUntil(leave()));
