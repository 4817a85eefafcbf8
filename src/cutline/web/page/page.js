// Takes pictures however they come, and captions them one after another.

import { start } from "./backend.js";
import { Result } from "./result.js";

const MOST_RESULTS = 50;
const element = (id) => document.getElementById(id);
const say = (text) => (element("status").textContent = text);

function askForToken() {
  const form = element("sign-in");
  form.hidden = false;
  element("token").select();
  element("token").focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      form.hidden = true;
      element("pick").focus();
      resolve(element("token").value.trim());
    };
  });
}

function showProgress(loaded, total) {
  const bar = element("loading");
  if (bar.hidden) say(`Loading the model, ${Math.ceil(total / 1e6)} MB.`);
  Object.assign(bar, { hidden: false, max: total, value: loaded });
}

const backend = start({ showProgress, askForToken });
let turn = backend
  .then(() => say("Ready."))
  .catch((error) => say(`The model couldn't be loaded: ${error.message}`))
  .finally(() => (element("loading").hidden = true));

function take(files) {
  for (const file of files) turn = turn.then(() => caption(file));
}

async function caption(file) {
  const result = new Result(file.name);
  say(`Captioning ${file.name}.`);
  try {
    const found = await (await backend)(file);
    await result.show(file, found);
    say(`${file.name}: ${found.text}${result.doubt && `. ${result.doubt}`}`);
  } catch (error) {
    result.fail(error.message);
    say(`${file.name} couldn't be captioned: ${error.message}`);
  }
  element("results").prepend(result.element);
  element("results").children[MOST_RESULTS]?.remove();
}

for (const [button, input] of [["pick", "files"], ["shoot", "camera"]]) {
  element(button).onclick = () => element(input).click();
  element(input).onchange = ({ target }) => {
    take([...target.files]);
    target.value = ""; // So that the same file can be chosen again.
  };
}

document.onpaste = (event) => take([...event.clipboardData.files]);
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.files.length) say("That was no file. Save the picture, then drop it.");
  take([...event.dataTransfer.files]);
};
