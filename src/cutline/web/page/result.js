// One picture with its caption. Names and captions go into the page only as text.

import { placeOf, shadeOf } from "./attention.js";
import { pictureFault, upright } from "./picture.js";

const LONGEST_SIDE = 720;
const { language } = document.body.dataset;
const [seen, unsure, mostKeywords] = ["seen", "unsure", "keywords"].map((name) => Number(document.body.dataset[name]));

export class Result {
  /** What the model said, or else the `error`. */
  found;
  error;
  element;
  #file;
  #group;

  /** It joins `group` once it has something to show. */
  constructor(file, group) {
    this.name = file.name || "A picture";
    this.#file = file;
    this.#group = group;
  }

  /** Captions the picture, or tries again. `backend` promises the function that does it. */
  async fill(backend) {
    const earlier = this.element;
    this.element = document.getElementById("result").content.firstElementChild.cloneNode(true);
    this.#part("h2").textContent = this.name;
    this.found = this.error = undefined;
    try {
      const caption = await backend;
      await this.#file.slice(0, 1024).arrayBuffer().catch(() => {
        throw pictureFault("a folder, or a file that can't be read");
      });
      // A server reads some formats that a browser can't draw, and then sends a picture back.
      const ownPreview = await previewOf(this.#file).catch(() => null);
      const asked = { needsPreview: !ownPreview, keywords: mostKeywords };
      const { preview = ownPreview, ...found } = await caption(this.#file, asked);
      this.found = found;
      this.#show(found, preview);
    } catch (error) {
      this.error = error;
      this.#part(".caption").textContent = error.message;
      this.#part(".caption").classList.add("fault");
      this.#drop(".picture, .words, .where, .keywords, .actions");
    }
    if (earlier) earlier.replaceWith(this.element);
    else this.#group.append(this.element);
  }

  get summary() {
    if (this.error) return `${this.name} couldn't be captioned: ${this.error.message}`;
    const doubt = this.#part(".doubt");
    return `${this.name}: ${this.found.text}${doubt.hidden ? "" : `. ${doubt.textContent}`}`;
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  #drop(selectors) {
    this.element.querySelectorAll(selectors).forEach((part) => part.remove());
  }

  #show({ text, confidence, words = [], keywords = [] }, preview) {
    this.#part(".doubt").hidden = (confidence ?? 1) >= unsure;
    Object.assign(this.#part(".caption"), { textContent: text, lang: language });
    this.#part(".copy").onclick = () => this.#copy(text, ".caption", "The caption is");
    this.#part(".copy-keywords").onclick = () => this.#copy(keywordLine(keywords), ".keywords", "The keywords are");
    this.#part(".actions").addEventListener("focusout", () => (this.#part(".copied").textContent = ""));
    for (const keyword of keywords) {
      const item = this.#part(".keywords").appendChild(document.createElement("li"));
      Object.assign(item, { textContent: keyword, className: "tag", dir: "auto" });
    }
    if (!keywords.length) this.#drop(".keywords, .copy-keywords");
    if (preview) Object.assign(this.#part(".photo"), { src: preview, alt: text, lang: language });
    else this.#drop(".picture");
    if (!words.some((word) => word.attention)) return this.#drop(".words, .where");

    const group = this.#part(".words");
    for (const word of words) {
      const button = group.appendChild(document.createElement("button"));
      Object.assign(button, { type: "button", textContent: word.text, lang: language });
      button.onpointerenter = button.onfocus = button.onclick = () => this.#light(button, word);
    }
    group.onpointerleave = () => group.matches(":focus-within") || this.#light();
    group.addEventListener("focusout", () => this.#light());
  }

  async #copy(text, shownIn, subject) {
    const isCopied = await copy(text);
    if (!isCopied) getSelection().selectAllChildren(this.#part(shownIn));
    this.#part(".copied").textContent = isCopied ? "Copied." : `${subject} selected, ready to copy.`;
  }

  /** Without arguments, it lights nothing. */
  #light(button, word) {
    for (const other of this.#part(".words").children) other.classList.toggle("lit", other === button);
    const canvas = this.#part(".shade");
    const shade = word && shadeOf(word.attention, seen);
    if (canvas) canvas.width = canvas.height = shade?.width ?? 0; // This also clears it.
    if (!word) return;
    canvas?.getContext("2d").putImageData(shade, 0, 0);
    const sure = Math.round(100 * word.probability);
    this.#part(".where").textContent = `“${word.text}”: ${sure}% likely. ${placeOf(word.attention, seen)}`;
  }
}

/** A comma within a keyword would be read back as the end of it. */
export function keywordLine(keywords = []) {
  return keywords.map((it) => it.replace(/[,\s]+/g, " ").trim()).join(", ");
}

/** Says whether it worked. Over plain HTTP a browser has only the older way. */
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    document.oncopy = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    const isCopied = document.execCommand("copy");
    document.oncopy = null;
    return isCopied;
  }
}

/** A small JPEG on white. A canvas for each of a thousand pictures would take gigabytes. */
async function previewOf(file) {
  const picture = await upright(file);
  const scale = LONGEST_SIDE / Math.max(picture.width, picture.height);
  const [width, height] = [picture.width, picture.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const pen = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high", fillStyle: "white" });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(picture, 0, 0, width, height);
  picture.close();
  return canvas.toDataURL("image/jpeg", 0.85);
}
