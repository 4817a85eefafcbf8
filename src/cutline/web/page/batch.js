// All the pictures since the page was opened: their count, their failures, and their rows.

import { copy, keywordLine } from "./result.js";

const COLUMNS = ["file_name", "text", "score", "confidence", "error"];
const NOTE_MILLISECONDS = 2000;
const element = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en");

export class Batch {
  #all = new Set();
  #waiting = new Set();
  /** Each failed result, and its line in the list. */
  #failures = new Map();

  constructor() {
    element("copy-all").onclick = ({ target }) => this.#copy(target);
    element("save").onclick = () => this.#save();
  }

  get count() {
    const [all, failed] = [this.#all.size, this.#failures.size];
    const count = `${counted(all - failed - this.#waiting.size)} of ${counted(all)} captioned`;
    return failed ? `${count}, ${counted(failed)} failed` : count;
  }

  expect(results) {
    for (const result of results) {
      this.#all.add(result);
      this.#waiting.add(result);
      this.#failures.get(result)?.remove();
      this.#failures.delete(result);
    }
    this.#show();
  }

  settle(result) {
    this.#waiting.delete(result);
    if (result.error) this.#failures.set(result, element("failures").appendChild(lineFor(result)));
    this.#show();
  }

  /** Those that failed through no fault of the picture's. */
  worthRetrying() {
    return [...this.#failures.keys()].filter((result) => !result.error.isOfThePicture);
  }

  #show() {
    const all = this.#all.size;
    element("batch").hidden = all < 2;
    element("count").textContent = this.count;
    element("failures").hidden = !this.#failures.size;
    Object.assign(element("done"), { hidden: !this.#waiting.size, max: all || 1, value: all - this.#waiting.size });
  }

  #finished() {
    return [...this.#all].filter((result) => !this.#waiting.has(result));
  }

  async #copy(button) {
    const oneLine = (text) => guarded(text.replace(/\s/g, " "));
    const captioned = this.#finished().filter((result) => result.found);
    const lines = captioned.map(({ name, found }) => `${oneLine(name)}\t${oneLine(found.text)}\n`);
    button.textContent = (await copy(lines.join(""))) ? `Copied ${counted(lines.length)}` : "Can't copy here";
    setTimeout(() => (button.textContent = "Copy all"), NOTE_MILLISECONDS);
  }

  #save() {
    const hasKeywords = this.#finished().some(({ found }) => found?.keywords?.length);
    const rows = this.#finished().map(({ name, found, error }) => [
      cell(name),
      cell(found?.text ?? ""),
      found?.score?.toFixed(4),
      found?.confidence?.toFixed(3),
      cell(error?.message ?? ""),
      ...(hasKeywords ? [cell(keywordLine(found?.keywords))] : []),
    ]);
    const table = [hasKeywords ? [...COLUMNS, "keywords"] : COLUMNS, ...rows].map((row) => `${row.join(",")}\n`).join("");
    const mark = /[^\0-\x7f]/.test(table) ? "\ufeff" : ""; // Excel needs it to see UTF-8.
    const href = URL.createObjectURL(new Blob([mark, table], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: "captions.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}

function lineFor(result) {
  const link = Object.assign(document.createElement("a"), { href: "#results", textContent: result.name, dir: "auto" });
  link.onclick = (event) => {
    event.preventDefault();
    result.element.focus();
  };
  const line = document.createElement("li");
  line.append(link, `: ${result.error.message}`);
  return line;
}

/** A spreadsheet shows it as text and never runs it. cutline's readers take the quote off again. */
function guarded(text) {
  return /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
}

function cell(text) {
  return /[",;\r\n]/.test(text) ? `"${guarded(text).replaceAll('"', '""')}"` : guarded(text);
}
