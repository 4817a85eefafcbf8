import { Captioner } from "./cutline.js";

const answer = (promise) =>
  promise.then(
    (result) => postMessage({ result }),
    (error) => postMessage({ error: error.message || String(error), isOfThePicture: error.isOfThePicture }),
  );

const loading = Captioner.load({ onProgress: (...progress) => postMessage({ progress }) });
answer(loading.then(() => "ready"));
onmessage = ({ data: { file, keywords } }) => answer(loading.then((captioner) => captioner.caption(file, { keywords })));
