// Captioning in a browser or a worker, with a folder from `cutline export --web`. MIT licence.
//
//   import { Captioner } from "./site/cutline.js";
//   const captioner = await Captioner.load();
//   const { text, score, confidence, words } = await captioner.caption(fileOrImageOrCanvas);

import * as ort from "./onnxruntime.js";
import { upright } from "./picture.js";

const CLIENT_FORMAT = 1;
const GRAPHS = ["encoder.onnx", "start.onnx", "step.onnx"];
const NEXT = "next_";
const STRIP = 256;

export class Captioner {
  #sessions;
  #settings;
  #spelling;
  #trust;
  #turn = Promise.resolve();

  /** `folder` is the export's address. `onProgress` gets the bytes loaded, and the total. */
  static async load({ folder = new URL(".", import.meta.url), onProgress = () => {} } = {}) {
    const base = new URL(String(folder).replace(/\/?$/, "/"), location.href);
    const json = async (name) => (await fetched(new URL(name, base))).json();
    const [sizes, settings, vocabulary] = await Promise.all(["sizes.json", "client.json", "vocabulary.json"].map(json));
    if (settings.format !== CLIENT_FORMAT) throw new Error("this cutline.js is older than the model");

    const names = ["onnxruntime.wasm", ...GRAPHS];
    const total = names.reduce((sum, name) => sum + sizes[name], 0);
    let loaded = 0;
    const count = (bytes) => onProgress((loaded += bytes), total);
    const [runtime, ...graphs] = await Promise.all(names.map((name) => download(new URL(name, base), count)));
    // More threads would need headers that static hosts don't send.
    Object.assign(ort.env.wasm, { wasmBinary: runtime, numThreads: 1 });
    const captioner = new Captioner();
    captioner.#sessions = [];
    for (const graph of graphs) {
      captioner.#sessions.push(await ort.InferenceSession.create(graph, { logSeverityLevel: 4 }));
    }
    captioner.#settings = settings;
    captioner.#spelling = spellingOf(vocabulary, settings);
    captioner.#trust = "confidence.json" in sizes ? await json("confidence.json") : null;
    return captioner;
  }

  /** Gives `text`, its log-probability `score`, `confidence`, and `words`: `text`, `probability`, `attention`. */
  caption(picture, { beam = this.#settings.beam } = {}) {
    const result = this.#turn.then(() => this.#caption(picture, beam)); // A session runs one thing at a time.
    this.#turn = result.catch(() => {});
    return result;
  }

  async #caption(picture, beam) {
    if (!Number.isInteger(beam) || beam < 1) throw new Error("beam must be a whole number from 1");
    const [encoder, start, step] = this.#sessions;
    const { size } = this.#settings;
    const pixels = new ort.Tensor("uint8", await pixelsOf(picture, size), [1, size, size, 3]);
    const encoded = await encoder.run({ pixels });
    const state = await start.run(encoded);
    const best = await search(step, { ...state }, this.#spelling, { ...this.#settings, beam });
    const confidence = confidenceIn(best, encoded.embedding.data, this.#trust);
    const words = wordsOf(best, "context" in state);
    return { text: joined(best.words, this.#settings), score: best.total, confidence, words };
  }
}

async function fetched(address) {
  const response = await fetch(address).catch(() => {
    throw new Error(`${address}: the server didn't answer`);
  });
  if (!response.ok) throw new Error(`${address}: the server answered ${response.status}`);
  return response;
}

async function download(address, count) {
  const counted = new TransformStream({
    transform(chunk, stream) {
      count(chunk.length);
      stream.enqueue(chunk);
    },
  });
  const content = await new Response((await fetched(address)).body.pipeThrough(counted)).arrayBuffer().catch(() => {
    throw new Error(`${address}: the download was cut short`);
  });
  return new Uint8Array(content);
}

// Pixels. A canvas resizes in a way of its own, and the model was trained on Pillow's.

/** Upright, in sRGB, on white, and squashed to size × size × 3. */
export async function pixelsOf(picture, size) {
  const bitmap = await upright(picture);
  // Pillow decodes a large JPEG at a half, a quarter or an eighth of its size.
  const shrink = [8, 4, 2].find((by) => Math.min(bitmap.width, bitmap.height) / by >= 1.5 * size) ?? 1;
  const { data, width, height } = shrunk(bitmap, picture.type === "image/jpeg" ? shrink : 1);
  bitmap.close();
  const narrow = resizedAndTurned(data, width, height, size);
  return new Uint8Array(resizedAndTurned(narrow, height, size, size).buffer);
}

/** The means of squares of `by` pixels. It goes in strips, since a phone's canvas can't hold a photo. */
function shrunk(bitmap, by) {
  const [width, height] = [Math.ceil(bitmap.width / by), Math.ceil(bitmap.height / by)];
  const data = new Uint8ClampedArray(width * height * 3);
  const across = bitmap.width;
  const pen = new OffscreenCanvas(across, STRIP).getContext("2d", { willReadFrequently: true });
  pen.fillStyle = "white";
  for (let top = 0; top < bitmap.height; top += STRIP) {
    const rows = Math.min(STRIP, bitmap.height - top);
    pen.fillRect(0, 0, across, STRIP);
    pen.drawImage(bitmap, 0, -top);
    const strip = pen.getImageData(0, 0, across, rows).data;
    for (let y = 0; y < rows; y += by) {
      for (let x = 0; x < across; x += by) {
        const [tall, wide] = [Math.min(by, rows - y), Math.min(by, across - x)];
        for (let colour = 0; colour < 3; colour++) {
          let sum = 0;
          for (let i = y; i < y + tall; i++) for (let j = x; j < x + wide; j++) sum += strip[(i * across + j) * 4 + colour];
          data[(((top + y) / by) * width + x / by) * 3 + colour] = sum / (tall * wide);
        }
      }
    }
  }
  return { data, width, height };
}

/** Resizes each row with a bicubic filter, and writes it as a column. Twice, and it is upright again. */
function resizedAndTurned(pixels, width, height, size) {
  const cubic = (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0);
  const stretch = Math.max(width / size, 1);
  const result = new Uint8ClampedArray(size * height * 3);
  for (let x = 0; x < size; x++) {
    const centre = ((x + 0.5) * width) / size;
    const first = Math.max(Math.round(centre - 2 * stretch), 0);
    const length = Math.min(Math.round(centre + 2 * stretch), width) - first;
    const weights = Array.from({ length }, (_, at) => cubic(Math.abs(first + at + 0.5 - centre) / stretch));
    const total = weights.reduce((sum, weight) => sum + weight);
    for (let y = 0; y < height; y++) {
      for (let colour = 0; colour < 3; colour++) {
        let sum = 0;
        for (let at = 0; at < length; at++) sum += weights[at] * pixels[(y * width + first + at) * 3 + colour];
        result[(x * height + y) * 3 + colour] = Math.round(sum / total);
      }
    }
  }
  return result;
}

// Search

/** A tree of the words' codes. Each node lists the words that can still be spelled from it. */
function spellingOf({ words, start, end }, settings) {
  const [never, neverFirst] = [new Set(settings.never), new Set(settings.never_first)];
  const root = { next: new Map() };
  for (const [word, code] of words.filter(([word]) => !never.has(word))) {
    let node = root;
    for (const symbol of code) {
      if (!node.next.has(symbol)) node.next.set(symbol, { next: new Map(), words: [] });
      node = node.next.get(symbol);
      node.words.push(word);
    }
  }
  return { root, start, end, neverFirst };
}

/** The symbols that may follow a hypothesis, each with its node; the end has none. */
function choicesOf({ node, words }, { root, end, neverFirst }, settings) {
  if (words.length >= settings.max_words) return [[end, null]];
  const banned = words.length ? new Set() : neverFirst;
  const run = settings.no_repeat;
  for (let first = 0; run && first + run <= words.length; first++) {
    const latest = words.slice(words.length - run + 1);
    if (latest.every((word, at) => word === words[first + at])) banned.add(words[first + run - 1]);
  }
  const open = [...node.next].filter(([, next]) => next.words.some((word) => !banned.has(word)));
  return node === root && words.length ? [...open, [end, null]] : open;
}

async function search(step, state, spelling, settings) {
  const carried = step.outputNames.filter((name) => name.startsWith(NEXT)).map((name) => name.slice(NEXT.length));
  let beam = [{ symbol: spelling.start, node: spelling.root, total: 0, words: [], ends: [], steps: [] }];
  // Unless lengths are weighed, totals only fall, and nothing can overtake a leader that has ended.
  while (settings.length_penalty ? beam.some((it) => it.node) : beam[0].node) {
    const symbols = new ort.Tensor("int64", BigInt64Array.from(beam, (it) => BigInt(it.symbol)), [1, beam.length]);
    const outputs = await step.run({ ...state, symbols });
    const choices = beam.flatMap((parent, row) => {
      const scores = rowOf(outputs.scores, row);
      const weight = (parent.steps.length + 1) ** settings.length_penalty;
      return (parent.node ? choicesOf(parent, spelling, settings) : [[spelling.end, null]]).map(([symbol, node]) => {
        const score = parent.node ? scores[symbol] : 0;
        return { row, symbol, node, score, rank: (parent.total + score) / weight };
      });
    });
    const kept = choices.sort((a, b) => b.rank - a.rank).slice(0, settings.beam);
    if (!Number.isFinite(kept[0].rank)) throw new Error("the decoder's scores are not numbers");
    beam = kept.map((choice) => continued(beam[choice.row], choice, outputs.attention, spelling.root));
    for (const name of carried) state[name] = rowsOf(outputs[NEXT + name], kept.map(({ row }) => row));
  }
  return beam[0];
}

function continued(parent, { row, symbol, node, score }, attention, root) {
  const child = { ...parent, symbol, node, total: parent.total + score };
  if (!node) return child;
  child.steps = [...parent.steps, { score, attention: attention && meanOf(headsOf(attention, row)) }];
  if (node.next.size) return child;
  return { ...child, node: root, words: [...parent.words, node.words[0]], ends: [...parent.ends, child.steps.length] };
}

function rowOf({ data, dims }, row) {
  const length = data.length / dims[1];
  return data.subarray(row * length, (row + 1) * length);
}

function rowsOf(tensor, rows) {
  const length = tensor.data.length / tensor.dims[1];
  const data = new tensor.data.constructor(rows.length * length);
  rows.forEach((row, at) => data.set(rowOf(tensor, row), at * length));
  return new ort.Tensor(tensor.type, data, [1, rows.length, ...tensor.dims.slice(2)]);
}

// Confidence

function confidenceIn({ total, steps }, embedding, trust) {
  const probability = Math.exp(total / (1 + steps.length));
  if (!trust) return probability;
  const sigmoid = (x) => 1 / (1 + Math.exp(-x));
  const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
  const prototypes = Int8Array.from(atob(trust.prototypes), (it) => it.charCodeAt(0));
  let distance = Infinity;
  for (let first = 0; first < prototypes.length; first += trust.channels) {
    const row = prototypes.subarray(first, first + trust.channels);
    distance = Math.min(distance, 1 - dot(row, embedding) / Math.sqrt(dot(row, row) * dot(embedding, embedding)));
  }
  const evidence = [1, probability, Math.log(1 + steps.length), distance];
  const familiar = sigmoid((trust.edge - distance) / trust.softness);
  return familiar * (trust.weights ? sigmoid(dot(trust.weights, evidence)) : probability);
}

// Words

function headsOf(attention, row) {
  const [, , heads, places] = attention.dims;
  return Array.from({ length: heads }, (_, at) => rowOf(attention, row).subarray(at * places, (at + 1) * places));
}

function meanOf(maps) {
  return Array.from(maps[0], (_, at) => maps.reduce((sum, map) => sum + map[at], 0) / maps.length);
}

/** COMIC's attention makes a context that only the next step reads, so it is counted to that step. */
function wordsOf({ words, ends, steps }, attendsAhead) {
  const maps = (attendsAhead ? [steps[0], ...steps] : steps).map((it) => it.attention);
  return words
    .map((text, at) => {
      const span = [ends[at - 1] ?? 0, ends[at]];
      const probability = Math.exp(steps.slice(...span).reduce((sum, it) => sum + it.score, 0));
      return { text, probability, attention: maps[0] ? meanOf(maps.slice(...span)) : null };
    })
    .filter((word) => word.text.trim());
}

function joined(words, { unspaced, suffix, emoji }) {
  const together = (left, right) =>
    suffix.includes(right) || unspaced.includes(left) || unspaced.includes(right) ||
    (emoji.includes(left) && emoji.includes(right));
  return words.map((word, at) => (together(words[at - 1], word) ? word : ` ${word}`)).join("").replace(/ +/g, " ").trim();
}
