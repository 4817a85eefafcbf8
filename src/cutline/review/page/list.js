// The list of pictures. Only the rows in view are in the page, so its length costs nothing.

import { stateOf } from "./pictures.js";

const SPARE_ROWS = 3;
// A browser has six connections to a server, and saving must never wait for one.
const THUMBNAILS_AT_ONCE = 2;

export function showState(element, picture) {
  [element.textContent, element.dataset.kind] = stateOf(picture);
}

export class List {
  pictures = [];
  at = 0;
  #rows = new Map();
  #loading = 0;

  constructor(box, template, thumbnails, onClick) {
    Object.assign(this, { box, template, thumbnails, inside: box.firstElementChild });
    box.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(box);
    box.addEventListener("click", (event) => {
      const row = event.target.closest("[role=option]");
      const ticked = event.target.matches(".tick") || event.ctrlKey || event.metaKey;
      if (row) onClick(row.ariaPosInSet - 1, ticked, event.shiftKey);
    });
  }

  get current() {
    return this.pictures[this.at];
  }

  get #rowHeight() {
    return 4 * parseFloat(getComputedStyle(document.documentElement).fontSize);
  }

  get rowsInView() {
    return Math.max(1, Math.floor(this.box.clientHeight / this.#rowHeight));
  }

  goTo(at) {
    this.at = Math.max(0, Math.min(at, this.pictures.length - 1));
    const height = this.#rowHeight;
    this.inside.style.height = `${this.pictures.length * height}px`;
    const [least, most] = [(this.at + 2) * height - this.box.clientHeight, (this.at - 1) * height];
    this.box.scrollTop = Math.min(Math.max(this.box.scrollTop, least), most);
    this.draw();
  }

  draw() {
    const height = this.#rowHeight;
    const first = Math.max(0, Math.floor(this.box.scrollTop / height) - SPARE_ROWS);
    const last = Math.min(this.pictures.length, first + this.rowsInView + 2 * SPARE_ROWS + 1);
    const places = new Set(this.current ? [this.at] : []);
    for (let at = first; at < last; at++) places.add(at);

    const before = this.#rows;
    this.#rows = new Map();
    for (const at of [...places].sort((one, other) => one - other)) {
      const picture = this.pictures[at];
      const row = before.get(picture) ?? this.template.content.firstElementChild.cloneNode(true);
      this.#fill(row, picture, at);
      row.style.top = `${at * height}px`;
      this.#rows.set(picture, row);
    }
    // Rows that are in place stay there: moving one between a press and its release loses a click.
    for (const [picture, row] of before) if (!this.#rows.has(picture)) row.remove();
    [...this.#rows.values()].forEach((row, at) => {
      const there = this.inside.children[at] ?? null;
      if (there !== row) this.inside.insertBefore(row, there);
    });
    if (this.current) this.box.setAttribute("aria-activedescendant", `row-${this.current.id}`);
    else this.box.removeAttribute("aria-activedescendant");
    this.#loadThumbnails();
  }

  #fill(row, picture, at) {
    row.id = `row-${picture.id}`;
    row.ariaPosInSet = at + 1;
    row.ariaSetSize = this.pictures.length;
    row.ariaSelected = Boolean(picture.selected);
    row.classList.toggle("current", at === this.at);
    row.querySelector(".text").textContent = picture.captions.find((text) => text.trim()) ?? "";
    row.querySelector(".name").textContent = picture.name;
    showState(row.querySelector(".state"), picture);
  }

  #loadThumbnails() {
    for (const [picture, row] of this.#rows) {
      const isFree = this.#loading < THUMBNAILS_AT_ONCE && this.thumbnails.server.reachable;
      if (row.dataset.asked || !(isFree || this.thumbnails.has(picture.id))) continue;
      row.dataset.asked = "yes";
      this.#loading++;
      this.thumbnails.get(picture.id).then(({ image }) => {
        if (image) row.querySelector("img").src = image.src;
        this.#loading--;
        this.#loadThumbnails();
      });
    }
  }
}
