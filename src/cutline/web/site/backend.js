// Captions from a worker, so that the page stays alive while the model thinks.

const LONGEST_WAIT = 3000;
// Each of these means that the visitor has given a picture, or may be choosing one.
const USES = ["click", "change", "dragover", "drop", "paste"];

let isUsed = false;
const firstUse = new Promise((resolve) => {
  for (const kind of USES) addEventListener(kind, () => resolve((isUsed = true)), { capture: true, once: true });
});

export async function start({ showProgress, showHardware }) {
  const hasTakenCharge = await Promise.race([keptForOffline(), new Promise((resolve) => setTimeout(resolve, LONGEST_WAIT))]);
  if (hasTakenCharge) await reloadForThreads();
  const worker = new Worker("worker.js", { type: "module" });
  const answer = () =>
    new Promise((resolve, reject) => {
      worker.onerror = (event) => reject(new Error(event.message ?? "its scripts are missing"));
      worker.onmessage = ({ data }) => {
        if (data.using) showHardware(inWords(data.using));
        if (data.progress) showProgress(...data.progress);
        else if (data.error) reject(Object.assign(new Error(data.error), { isOfThePicture: data.isOfThePicture }));
        else resolve(data.result);
      };
    });
  await answer().catch((error) => {
    worker.onmessage = null; // Its other downloads would go on reporting progress.
    worker.terminate();
    throw error;
  });
  navigator.serviceWorker?.ready.then(({ active }) => active.postMessage("keep the rest"));
  return (file, { keywords }) => {
    worker.postMessage({ file, keywords });
    return answer();
  };
}

function inWords({ device, threads }) {
  if (device === "webgpu") return "Using the GPU";
  return threads > 1 ? `Using ${threads} threads` : "Using 1 thread";
}

/**
 * Once the service worker is in charge, it keeps the model as it passes, so none is fetched twice.
 * True if it took charge only now, on a first visit.
 */
async function keptForOffline() {
  const workers = navigator.serviceWorker; // Only HTTPS and localhost have them.
  if (!workers) return false;
  const inCharge = new Promise((resolve) => (workers.oncontrollerchange = resolve));
  const registration = await workers.register("offline.js").catch(() => null);
  if (!registration || registration.active) return false;
  await inCharge;
  return true;
}

/** Threads need the service worker's headers on the page itself. A visitor's pictures matter more. */
async function reloadForThreads() {
  const isFirstLoad = performance.getEntriesByType("navigation")[0]?.type === "navigate"; // So it can't loop.
  const isFramed = top !== self; // The page around it decides.
  if (crossOriginIsolated || isFramed || isUsed || !isFirstLoad) return;
  location.reload();
  await firstUse; // This page stays alive until the new one arrives.
  window.stop();
}
