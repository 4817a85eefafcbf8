// One picture with its caption. Names and captions go into the page only as text.

const LONGEST_SIDE = 960;
const SHADE_SIDE = 96;
const LOW_CONFIDENCE = 0.1;
const DARKEST = 215;
const PLACES = [
  ["top left", "top", "top right"],
  ["left", "middle", "right"],
  ["bottom left", "bottom", "bottom right"],
];
const { language } = document.body.dataset;
const seen = Number(document.body.dataset.seen);

export class Result {
  constructor(name) {
    this.element = document.getElementById("result").content.firstElementChild.cloneNode(true);
    this.part("h2").textContent = name || "A picture";
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  fail(cause) {
    this.part(".caption").textContent = cause;
    this.part(".caption").classList.add("fault");
    this.#drop(".picture, .words, .where, .copy");
  }

  async show(file, { text, confidence, words = [] }) {
    this.doubt = confidence < LOW_CONFIDENCE ? this.part(".doubt").textContent : "";
    this.part(".doubt").hidden = !this.doubt;
    Object.assign(this.part(".caption"), { textContent: text, lang: language });
    this.part(".copy").onclick = () => this.#copy(text);
    // A server reads some formats that a browser can't draw.
    await this.#draw(file, text).catch(() => this.#drop(".picture"));
    if (!words.some((word) => word.attention)) return this.#drop(".words, .where");

    const group = Object.assign(this.part(".words"), { dir: "auto" });
    for (const word of words) {
      const button = group.appendChild(document.createElement("button"));
      Object.assign(button, { type: "button", textContent: word.text, lang: language });
      button.onpointerenter = button.onfocus = button.onclick = () => this.#light(button, word);
    }
    group.onpointerleave = () => group.matches(":focus-within") || this.#light();
    group.addEventListener("focusout", () => this.#light());
  }

  #drop(selectors) {
    this.element.querySelectorAll(selectors).forEach((part) => part.remove());
  }

  async #draw(file, text) {
    const picture = await createImageBitmap(file);
    const scale = LONGEST_SIDE / Math.max(picture.width, picture.height);
    const canvas = this.part(".photo");
    canvas.width = Math.ceil(picture.width * scale);
    canvas.height = Math.ceil(picture.height * scale);
    canvas.setAttribute("aria-label", text);
    const pen = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
    pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
    picture.close();
  }

  async #copy(text) {
    const status = document.getElementById("status");
    try {
      await navigator.clipboard.writeText(text);
      status.textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren(this.part(".caption"));
      status.textContent = "The caption is selected, ready to copy.";
    }
  }

  /** Without arguments, it lights nothing. */
  #light(button, word) {
    for (const other of this.part(".words").children) other.classList.toggle("lit", other === button);
    const shade = this.part(".shade");
    if (shade) shade.width = shade.height = SHADE_SIDE; // This also clears it.
    if (!word) return;
    shade?.getContext("2d").putImageData(shadeOf(word.attention), 0, 0);
    const sure = Math.round(100 * word.probability);
    this.part(".where").textContent = `“${word.text}”: ${placeOf(word.attention)}; ${sure}% likely.`;
  }
}

/** Clear where the attention is greatest, and dark where there is none. */
function shadeOf(attention) {
  const side = Math.round(Math.sqrt(attention.length));
  const most = Math.max(...attention);
  const shade = new ImageData(SHADE_SIDE, SHADE_SIDE);
  const cell = (pixel) => (((pixel + 0.5) / SHADE_SIDE - 0.5) / seen + 0.5) * side - 0.5;
  const near = (place, at) => Math.max(0, 1 - Math.abs(Math.min(Math.max(place, 0), side - 1) - at));
  for (let pixel = 0; pixel < SHADE_SIDE ** 2; pixel++) {
    const [y, x] = [cell(Math.floor(pixel / SHADE_SIDE)), cell(pixel % SHADE_SIDE)];
    let weight = 0;
    if (Math.min(x, y) >= -0.5 && Math.max(x, y) <= side - 0.5) {
      attention.forEach((own, at) => (weight += own * near(y, Math.floor(at / side)) * near(x, at % side)));
    }
    shade.data[4 * pixel + 3] = DARKEST * (1 - weight / most);
  }
  return shade;
}

/** The same in words, for those who can't see it. */
function placeOf(attention) {
  const side = Math.round(Math.sqrt(attention.length));
  const most = Math.max(...attention);
  if (most * attention.length < 1.3) return "the whole picture";
  const at = attention.indexOf(most);
  const third = (place) => Math.floor((3 * (place + 0.5)) / side);
  return `mostly the ${PLACES[third(Math.floor(at / side))][third(at % side)]}`;
}
