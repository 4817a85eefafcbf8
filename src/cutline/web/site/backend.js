// Captions from a worker, so that the page stays alive while the model thinks.

const LONGEST_WAIT = 3000;

export async function start({ showProgress }) {
  await Promise.race([keptForOffline(), new Promise((resolve) => setTimeout(resolve, LONGEST_WAIT))]);
  const worker = new Worker("worker.js", { type: "module" });
  const answer = () =>
    new Promise((resolve, reject) => {
      worker.onerror = (event) => reject(new Error(event.message ?? "its scripts are missing"));
      worker.onmessage = ({ data }) => {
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

/** Once the service worker is in charge, it keeps the model as it passes, so none is fetched twice. */
async function keptForOffline() {
  const workers = navigator.serviceWorker; // Only HTTPS and localhost have them.
  if (!workers) return;
  const inCharge = new Promise((resolve) => (workers.oncontrollerchange = resolve));
  const registration = await workers.register("offline.js").catch(() => null);
  if (registration && !registration.active) await inCharge;
}
