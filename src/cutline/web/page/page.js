// Takes pictures however they come, and captions them one after another.

import { start } from "./backend.js";
import { Batch } from "./batch.js";
import { Result } from "./result.js";

const element = (id) => document.getElementById(id);
const batch = new Batch();
let backend;
let isDown = false;
let turn = Promise.resolve();

function say(text, isFault = false) {
  element("status").textContent = text;
  element("status").classList.toggle("fault", isFault);
}

function askForToken(wasRefused) {
  const [form, token] = [element("sign-in"), element("token")];
  say("Waiting for the token.");
  form.hidden = false;
  element("refusal").textContent = wasRefused ? "The server refused that token." : "";
  token.setAttribute("aria-invalid", wasRefused);
  token.select();
  token.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      form.hidden = true;
      element("pick").focus();
      resolve(token.value.trim());
    };
  });
}

function showProgress(loaded, total) {
  const bar = element("loading");
  if (bar.hidden) say(`Loading the model, ${Math.ceil(total / 1e6)} MB.`);
  Object.assign(bar, { hidden: false, max: total, value: loaded });
}

function showHardware(text) {
  element("hardware").textContent = text;
}

/** Each task waits for those before it. */
function enqueue(task) {
  const own = (turn = turn.then(task).then(() => {
    if (own === turn) element("retry").hidden = !isDown && !batch.worthRetrying().length;
  }));
}

async function connect() {
  try {
    backend = start({ showProgress, showHardware, askForToken });
    await backend;
    isDown = false;
    say("Ready.");
  } catch (error) {
    isDown = true;
    say(`The model couldn't be loaded: ${error.message}.`, true);
  }
  element("loading").hidden = true;
}

async function caption(result) {
  if (!isDown) say(`Captioning ${result.name}.`);
  await result.fill(backend);
  batch.settle(result);
  if (!isDown) say(result.summary, Boolean(result.error));
}

function captionAll(results) {
  batch.expect(results);
  for (const result of results) enqueue(() => caption(result));
  if (results.length > 1) enqueue(() => isDown || say(`Finished. ${batch.count}.`));
}

/** The newest pictures come first on the page, and those given together keep their order. */
function take(files) {
  if (!files.length) return;
  const group = document.createElement("div");
  element("results").prepend(group);
  captionAll([...files].map((file) => new Result(file, group)));
}

element("retry").onclick = () => {
  element("retry").hidden = true;
  element("pick").focus();
  if (isDown) enqueue(connect);
  captionAll(batch.worthRetrying());
};

for (const [button, input] of [["pick", "files"], ["shoot", "camera"]]) {
  Object.assign(element(button), { disabled: false, onclick: () => element(input).click() });
  element(input).onchange = ({ target }) => {
    take(target.files);
    target.value = ""; // So that the same file can be chosen again.
  };
}

document.onpaste = (event) => take(event.clipboardData.files);
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.files.length) say("That was no file. Save the picture, then drop it.");
  take(event.dataTransfer.files);
};

enqueue(connect);
