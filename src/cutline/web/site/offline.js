// The service worker. The export puts VERSION and FILES above this line.
// A new version takes over only once every tab of the old one is closed, so the two never mix.

const SCOPE = registration.scope;
const CACHE = `cutline ${SCOPE} ${VERSION}`;
const ADDRESSES = FILES.map((name) => new URL(name, SCOPE).href);
// Only a visitor with a GPU asks for the WebGPU build, and it is kept as it passes.
const NEEDED = FILES.filter((name) => !name.startsWith("onnxruntime-webgpu.")).map((name) => new URL(name, SCOPE).href);
// A browser gives threads only to a page with these headers, which static hosts don't send.
const ISOLATION = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
const PAGE = `${SCOPE}index.html`;
const LONGEST_WAIT = 2000;
const keeping = new Map();
let hasLeft = false;

async function kept(address, event) {
  const cache = await caches.open(CACHE);
  const known = await cache.match(address);
  if (known) return known;
  // Some hosts send index.html on to its folder, and a page can't be a redirected answer.
  const fetched = await fetch(address, { cache: "no-cache" });
  if (!fetched.ok) return fetched;
  const response = new Response(fetched.body, { headers: fetched.headers });
  keeping.set(address, cache.put(address, response.clone()).catch(() => {})); // The disk may be full.
  event.waitUntil(keeping.get(address));
  return response;
}

function isolated({ body, status, headers: own }) {
  const headers = new Headers(own);
  for (const [name, value] of Object.entries(ISOLATION)) headers.set(name, value);
  return new Response(body, { status, headers });
}

async function keepAll() {
  await Promise.all(keeping.values());
  const cache = await caches.open(CACHE);
  for (const address of NEEDED) {
    if (await cache.match(address)) continue;
    const fetched = await fetch(address, { cache: "no-cache" });
    if (!fetched.ok) throw new Error(`${address}: ${fetched.status}`);
    await cache.put(address, new Response(fetched.body, { headers: fetched.headers }));
  }
}

async function forgetOlder() {
  for (const name of await caches.keys()) {
    if (name.startsWith(`cutline ${SCOPE} `) && name !== CACHE) await caches.delete(name);
  }
}

/** Whether another program now answers at this address, as happens on a developer's own ports. */
async function isReplaced() {
  try {
    const response = await fetch(SCOPE, { cache: "no-store", signal: AbortSignal.timeout(LONGEST_WAIT) });
    return response.status < 500 && !/data-backend=\W?site/.test(await response.text());
  } catch {
    return false;
  }
}

async function page(event) {
  if (!(await isReplaced())) return kept(PAGE, event).then(isolated);
  hasLeft = true;
  await Promise.all([registration.unregister(), caches.delete(CACHE)]);
  // The browser's ordinary cache has copies too.
  const code = ADDRESSES.filter((address) => /\.(html|css|js)$/.test(address));
  await Promise.allSettled([SCOPE, ...code].map((address) => fetch(address, { cache: "reload" })));
  return fetch(event.request);
}

// An update must be whole before it replaces a copy that works offline.
addEventListener("install", (event) => registration.active && event.waitUntil(keepAll()));
addEventListener("activate", (event) => event.waitUntil(forgetOlder().then(() => clients.claim())));
addEventListener("message", (event) => event.waitUntil(keepAll()));
addEventListener("fetch", (event) => {
  const bare = event.request.url.split(/[?#]/)[0];
  if (hasLeft || event.request.method !== "GET") return;
  if (bare === SCOPE) event.respondWith(page(event));
  else if (ADDRESSES.includes(bare)) event.respondWith(kept(bare, event).then(isolated));
});
