import { Captioner } from "./cutline.js";

const loading = Captioner.load({ onProgress: (...progress) => postMessage({ progress }) });

async function answer(task) {
  try {
    const captioner = await loading;
    const result = await task(captioner);
    postMessage({ result, using: { device: captioner.device, threads: captioner.threads } });
  } catch (error) {
    postMessage({ error: error.message || String(error), isOfThePicture: error.isOfThePicture });
  }
}

answer(() => "ready");
onmessage = ({ data: { file, keywords } }) => answer((captioner) => captioner.caption(file, { keywords }));
