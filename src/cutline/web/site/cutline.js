// Captioning in a browser or a worker, with a folder from `cutline export --web`. MIT licence.
//
//   import { Captioner } from "./site/cutline.js";
//   const captioner = await Captioner.load();
//   const { text, score, confidence, words } = await captioner.caption(fileOrImageOrCanvas);

import { Bank, Finding } from "./names.js";
import { upright } from "./picture.js";
import { Encoder, Tensor, giveUpGpu, hasGpu, startWasm, wasmSession } from "./runtime.js";

const CLIENT_FORMAT = 3;
const GRAPHS = ["encoder.onnx", "start.onnx", "step.onnx"];
const DEVICES = ["auto", "wasm", "webgpu"];
const GPU_RUNTIME = "onnxruntime-webgpu.wasm";
const NEXT = "next_";
const STRIP = 256;
const SUPPORT_LIMIT = 4;

export class Captioner {
  #sessions;
  #threads;
  #settings;
  #spelling;
  #trust;
  #bank;
  #turn = Promise.resolve();

  /**
   * `folder` is the export's address. `onProgress` gets the bytes loaded, and the total.
   * `device` and `threads` are wishes; the captioner's own say what the browser allowed.
   */
  static async load({ folder = new URL(".", import.meta.url), onProgress = () => {}, device = "auto", threads } = {}) {
    if (!DEVICES.includes(device)) throw new Error(`device must be one of ${DEVICES.join(", ")}`);
    if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1)) throw new Error("threads must be a whole number from 1");
    const base = new URL(String(folder).replace(/\/?$/, "/"), location.href);
    const json = async (name) => (await fetched(new URL(name, base))).json();
    const [sizes, settings, vocabulary] = await Promise.all(["sizes.json", "client.json", "vocabulary.json"].map(json));
    if (settings.format > CLIENT_FORMAT) throw new Error("this cutline.js is older than the model");

    const names = ["onnxruntime.wasm", ...GRAPHS, ...(settings.keywords ? ["names.safetensors"] : [])];
    const triesGpu = device !== "wasm" && GPU_RUNTIME in sizes && (await hasGpu({ evenInSoftware: device === "webgpu" }));
    const total = names.reduce((sum, name) => sum + sizes[name], triesGpu ? sizes[GPU_RUNTIME] : 0);
    let loaded = 0;
    const count = (bytes) => onProgress((loaded += bytes), total);
    const bytesOf = (name) => download(new URL(name, base), count);
    const downloads = [triesGpu && bytesOf(GPU_RUNTIME).catch(giveUpGpu), ...names.map(bytesOf)];
    const [gpuRuntime, runtime, encoder, start, step, bank] = await Promise.all(downloads);
    const captioner = new Captioner();
    captioner.#threads = await startWasm(runtime, threads);
    captioner.#sessions = [await Encoder.open(encoder, gpuRuntime), await wasmSession(start), await wasmSession(step)];
    captioner.#settings = settings;
    captioner.#spelling = spellingOf(vocabulary, settings);
    captioner.#trust = "confidence.json" in sizes ? await json("confidence.json") : null;
    captioner.#bank = settings.keywords && new Bank(await json("names.json"), bank);
    return captioner;
  }

  /** Where the encoder runs now: "webgpu" or "wasm". The decoder always runs in WebAssembly. */
  get device() {
    return this.#sessions[0].device;
  }

  /** How many threads WebAssembly has. */
  get threads() {
    return this.#threads;
  }

  /**
   * Gives `text`, its log-probability `score`, `confidence`, `words`: `text`, `probability`, `attention`;
   * and up to so many `keywords`, if the model has names.
   */
  caption(picture, { beam = this.#settings.beam, keywords = 0 } = {}) {
    const result = this.#turn.then(() => this.#caption(picture, beam, keywords)); // A session runs one thing at a time.
    this.#turn = result.catch(() => {});
    return result;
  }

  async #caption(picture, beam, keywords) {
    if (!Number.isInteger(beam) || beam < 1) throw new Error("beam must be a whole number from 1");
    if (!Number.isInteger(keywords) || keywords < 0) throw new Error("keywords must be a whole number from 0");
    const [encoder, start, step] = this.#sessions;
    const { size, points, plain } = this.#settings;
    const pixels = new Tensor("uint8", await pixelsOf(picture, size), [1, size, size, 3]);
    const { features, embedding } = await encoder.run(pixels);
    const found = this.#bank && new Finding(this.#bank, embedding.data);
    const read = points ? found.withName() : embedding.data;
    const state = await start.run({ features, embedding: new Tensor("float32", read, [1, read.length]) });
    const hypotheses = await search(step, { ...state }, this.#spelling, { ...this.#settings, beam });
    const distance = distanceOf(embedding.data, this.#trust);
    const said = hypotheses.map((it) => this.#worded(it, "context" in state, found, distance));
    const best = plain ? said.find((it) => found.bearsOut(it, distance)) ?? found.plainly() : said[0];
    const { nouns, doubts, ...caption } = plain ? found.withoutGuesses(best, this.#trust?.nouns) : best;
    return { ...caption, keywords: found ? found.keywords(nouns, keywords) : [] };
  }

  #worded(hypothesis, attendsAhead, found, distance) {
    const { exact } = this.#spelling;
    let words = wordsOf(hypothesis, attendsAhead, exact);
    let text = exact ? joinedExactly(hypothesis.words) : joined(hypothesis.words, this.#settings);
    if (this.#settings.points) [text, words] = [found.filled(text), found.filledWords(words, found.articleIn(text))];
    const nouns = this.#trust?.nouns ? found.nounsIn(text, this.#trust.nouns) : [];
    const doubts = this.#trust?.nouns ? doubtsOf(nouns, found) : [];
    const confidence = confidenceIn(hypothesis, distance, doubts, this.#trust);
    return { text, score: hypothesis.total, confidence, words, nouns, doubts };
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

/** A tree of the tokens' codes from each place at which one can stand. A leaf names the next place. */
function spellingOf({ words, start, end, exact = false }, settings) {
  const [never, neverFirst] = [new Set(settings.never), new Set(settings.never_first)];
  const roots = {};
  const rootAt = (place) => (roots[place] ??= { next: new Map() });
  words.forEach(([token, code], at) => {
    const moves = exact ? settings.moves[settings.kinds[at]] : { between: "between", first: "between" };
    for (const [place, after] of never.has(token) ? [] : Object.entries(moves)) {
      if (place === "first" && neverFirst.has(token)) continue;
      let node = rootAt(place);
      for (const symbol of code) {
        if (!node.next.has(symbol)) node.next.set(symbol, { next: new Map(), tokens: [] });
        node = node.next.get(symbol);
        node.tokens.push(token);
      }
      node.after = rootAt(after);
    }
  });
  return { first: roots.first, between: roots.between, start, end, exact };
}

/** The symbols that may follow a hypothesis, each with its node; the end has none. */
function choicesOf({ node, words, begun, steps }, { between, end, exact }, settings) {
  if (words.length >= settings.max_words || steps.length >= (settings.max_symbols ?? Infinity)) return [[end, null]];
  const said = exact ? words.map(gist).filter(Boolean) : words;
  const banned = new Set();
  const run = settings.no_repeat;
  for (let first = 0; run && first + run <= said.length; first++) {
    const latest = said.slice(said.length - run + 1);
    if (latest.every((word, at) => word === said[first + at])) banned.add(said[first + run - 1]);
  }
  const repeats = (token) => (exact ? !token.endsWith(MORE) && banned.has(gist(begun + token)) : banned.has(token));
  const open = [...node.next].filter(([, next]) => !banned.size || !next.tokens.every(repeats));
  return node === between ? [...open, [end, null]] : open;
}

/** The best hypothesis; and the rest of the beam, for a model that chooses among them. */
async function search(step, state, spelling, settings) {
  const carried = step.outputNames.filter((name) => name.startsWith(NEXT)).map((name) => name.slice(NEXT.length));
  const nothing = { symbol: spelling.start, node: spelling.first, total: 0, words: [], begun: "", ends: [], steps: [] };
  const wanted = settings.plain ? settings.beam : 1;
  const beams = new (settings.whole_words ? WordBeams : SymbolBeam)(nothing, spelling, { ...settings, wanted });
  while (beams.running.length) {
    const { running } = beams;
    const symbols = new Tensor("int64", BigInt64Array.from(running, (it) => BigInt(it.symbol)), [1, running.length]);
    const outputs = await step.run({ ...state, symbols });
    const choices = running.map((parent, row) => {
      const scores = rowOf(outputs.scores, row);
      return (parent.node ? choicesOf(parent, spelling, settings) : [[spelling.end, null]])
        .map(([symbol, node]) => ({ parent, row, symbol, node, score: parent.node ? scores[symbol] : 0 }))
        .filter(({ score }) => Number.isFinite(score));
    });
    beams.advance(choices, (choice) => continued(choice, outputs.attention, spelling));
    for (const name of carried) state[name] = rowsOf(outputs[NEXT + name], beams.running.map(({ row }) => row));
  }
  if (!beams.ended.length) throw new Error("the decoder's scores are not numbers");
  return beams.ended.slice(0, wanted);
}

function continued({ parent, row, symbol, node, score }, attention, { between }) {
  const child = { ...parent, row, symbol, node, total: parent.total + score };
  if (!node) return child;
  child.steps = [...parent.steps, { score, attention: attention && meanOf(headsOf(attention, row)) }];
  if (!node.after) return child;
  const word = parent.begun + node.tokens[0].replace(MORE, "");
  if (node.after !== between) return { ...child, node: node.after, begun: word };
  return { ...child, node: between, begun: "", words: [...parent.words, word], ends: [...parent.ends, child.steps.length] };
}

/** Hypotheses compete after each symbol. */
class SymbolBeam {
  constructor(nothing, spelling, settings) {
    Object.assign(this, { running: [nothing], settings });
  }

  advance(choices, taken) {
    const { beam: width, length_penalty: penalty, wanted } = this.settings;
    const rank = ({ parent, score }) => (parent.total + score) / (parent.steps.length + 1) ** penalty;
    const beam = choices.flat().sort((a, b) => rank(b) - rank(a)).slice(0, width).map(taken);
    // Unless lengths are weighed, totals only fall, and nothing can overtake a leader that has ended.
    this.running = (penalty ? beam : beam.slice(0, wanted)).some((it) => it.node) ? beam : [];
    this.ended = beam.filter((it) => !it.node);
  }
}

/**
 * Hypotheses compete as whole words, in a beam for each length. A word that has only begun goes on
 * beside its beam while it could still enter. This is cutline's search/whole_words.py.
 */
class WordBeams {
  constructor(nothing, spelling, settings) {
    const room = settings.beam + Math.max(2, Math.floor(settings.beam / 2));
    Object.assign(this, { running: [nothing], beams: [[nothing]], spelling, settings, room });
  }

  get ended() {
    return this.beams.at(-1).filter((path) => !path.node);
  }

  advance(choices, taken) {
    const best = choices.map((own) => own.sort((a, b) => b.score - a.score).slice(0, this.room));
    let running = this.#continued(best, taken);
    if (!running.length && !this.ended.length) {
      this.beams.length = Math.min(...this.running.map((path) => path.words.length)) + 1;
      running = this.#continued(best, taken);
    }
    this.running = running;
  }

  #continued(choices, taken) {
    const lengths = this.running.map((path) => path.words.length + 1);
    while (this.beams.length <= Math.max(...lengths)) this.beams.push([]);
    let paths = [];
    for (let length = Math.min(...lengths); length < this.beams.length; length++) {
      paths.push(...this.#fill(length, choices.filter((_, row) => lengths[row] === length).flat(), taken));
    }
    paths.sort((a, b) => a.behind - b.behind);
    const toBeat = this.ended[this.settings.wanted - 1];
    if (!this.settings.length_penalty && toBeat) paths = paths.filter((path) => path.total > toBeat.total);
    for (const path of paths.slice(this.room)) {
      this.beams[path.words.length] = this.beams[path.words.length].filter((it) => it !== path);
    }
    return paths.slice(0, this.room);
  }

  #fill(length, choices, taken) {
    const { between, exact } = this.spelling;
    const [width, weight, shorter] = [this.settings.beam, length ** this.settings.length_penalty, this.beams[length - 1]];
    const lastWhole = (path) => (path.node === between || !path.stem ? path : path.stem);
    const total = ({ parent, score }) => parent.total + score;
    const byRank = (a, b) => b.rank - a.rank;
    let beam = [...shorter.filter((it) => !it.node), ...this.beams[length].filter((it) => shorter.includes(it.stem))].sort(byRank);
    const fresh = [];
    for (const choice of choices.filter((it) => shorter.includes(lastWhole(it.parent))).sort((a, b) => total(b) - total(a))) {
      const rank = total(choice) / weight;
      if (beam.length >= width && rank <= beam[width - 1].rank) break;
      const path = { ...taken(choice), rank, stem: lastWhole(choice.parent) };
      fresh.push(path);
      if (path.node && path.node !== between) continue;
      // Of two that differ only in case, or end with other punctuation, the better stays.
      const words = exact ? path.words.filter((it) => path.node || gist(it)).map((it) => plain(it).toLowerCase()) : path.words;
      path.key = JSON.stringify([!path.node, words]);
      if (beam.some((it) => it.key === path.key && it.rank >= rank)) continue;
      beam = [...beam.filter((it) => it.key !== path.key), path].sort(byRank);
    }
    this.beams[length] = beam = beam.slice(0, width);
    const leader = Math.max(...[...beam, ...fresh].map((it) => it.rank));
    for (const path of fresh) path.behind = (leader - path.rank) * weight;
    return fresh.filter((path) => path.node && (path.node !== between || (beam.includes(path) && !this.#trails(path, shorter))));
  }

  /** Whether it only adds punctuation to a better caption that has ended, and so could never end itself. */
  #trails({ words, rank }, shorter) {
    if (!this.spelling.exact || gist(words.at(-1))) return false;
    const key = JSON.stringify([true, words.map(gist).filter(Boolean)]);
    return shorter.some((it) => it.key === key && it.rank > rank);
  }
}

function rowOf({ data, dims }, row) {
  const length = data.length / dims[1];
  return data.subarray(row * length, (row + 1) * length);
}

function rowsOf(tensor, rows) {
  const length = tensor.data.length / tensor.dims[1];
  const data = new tensor.data.constructor(rows.length * length);
  rows.forEach((row, at) => data.set(rowOf(tensor, row), at * length));
  return new Tensor(tensor.type, data, [1, rows.length, ...tensor.dims.slice(2)]);
}

// Confidence

function confidenceIn({ total, steps }, distance, doubts, trust) {
  const probability = Math.exp(total / (1 + steps.length));
  if (!trust) return probability;
  const sigmoid = (x) => 1 / (1 + Math.exp(-x));
  const evidence = [1, probability, Math.log(1 + steps.length), distance, ...doubts];
  const familiar = doubts.length && trust.weights ? 1 : sigmoid((trust.edge - distance) / trust.softness);
  return familiar * (trust.weights ? sigmoid(dot(trust.weights, evidence)) : probability);
}

function distanceOf(embedding, trust) {
  if (!trust) return 0;
  const prototypes = Int8Array.from(atob(trust.prototypes), (it) => it.charCodeAt(0));
  let distance = Infinity;
  for (let first = 0; first < prototypes.length; first += trust.channels) {
    const row = prototypes.subarray(first, first + trust.channels);
    distance = Math.min(distance, 1 - dot(row, embedding) / Math.sqrt(dot(row, row) * dot(embedding, embedding)));
  }
  return distance;
}

/** The support of the weakest noun, and how much better the picture's own name fits than any. */
function doubtsOf(nouns, { bestFit }) {
  const weakest = nouns.length ? Math.min(...nouns.map((it) => it.support)) : 0;
  const missed = bestFit - (nouns.length ? Math.max(...nouns.map((it) => it.fit)) : 0);
  return [Math.max(-SUPPORT_LIMIT, Math.min(weakest, SUPPORT_LIMIT)), Math.max(0, missed)];
}

function dot(a, b) {
  return a.reduce((sum, value, at) => sum + value * b[at], 0);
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
function wordsOf({ words, ends, steps }, attendsAhead, exact) {
  const maps = (attendsAhead ? [steps[0], ...steps] : steps).map((it) => it.attention);
  const firsts = [...words.keys()].filter((at) => !exact || !at || isApart(words[at - 1], words[at]));
  return firsts
    .map((first, at) => {
      const parts = words.slice(first, firsts[at + 1]);
      const chief = first + Math.max(0, parts.findIndex(gist));
      const own = steps.slice(ends[first - 1] ?? 0, ends[first + parts.length - 1]);
      return {
        text: exact ? joinedExactly(parts) : parts[0],
        probability: Math.exp(own.reduce((sum, it) => sum + it.score, 0)),
        attention: maps[0] ? meanOf(maps.slice(ends[chief - 1] ?? 0, ends[chief])) : null,
      };
    })
    .filter((word) => word.text.trim());
}

function joined(words, { unspaced, suffix, emoji }) {
  const together = (left, right) =>
    suffix.includes(right) || unspaced.includes(left) || unspaced.includes(right) ||
    (emoji.includes(left) && emoji.includes(right));
  return words.map((word, at) => (together(words[at - 1], word) ? word : ` ${word}`)).join("").replace(/ +/g, " ").trim();
}

// Exact text. Marks before a word say how it is written, and a token such as ␛C3␟ is a byte.

const [GLUED, CAPITAL, CAPITALS, MORE] = "␈␎␏␟";
const ALONE = /^[\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Mymr}\p{sc=Tibt}ーｰ，、。；：！？\p{ExtPict}\p{RI}]/u;

function plain(word) {
  const text = word.replace(/^[␈␎␏]+/, "").replace(/(␛..)+/g, (run) => {
    const bytes = Uint8Array.from(run.split("␛").slice(1), (byte) => parseInt(byte, 16));
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  });
  if (word.includes(CAPITALS)) return text.toUpperCase();
  return word.includes(CAPITAL) ? text.replace(/^./su, (first) => first.toUpperCase()) : text;
}

/** What is the same wherever a word is repeated. Punctuation has none. */
function gist(word) {
  const text = plain(word);
  return /[\p{L}\p{N}\p{ExtPict}\p{RI}]/u.test(text) ? text.toLowerCase() : "";
}

/** Whether a reader sees two words: a space parts them, or each character is one. */
function isApart(before, word) {
  const both = [plain(before), plain(word)];
  if (!word.startsWith(GLUED) || both.some((it) => !it.trim())) return true;
  return Boolean(gist(word)) && both.some((it) => ALONE.test(it));
}

function joinedExactly(words) {
  return words.map((word) => (word.startsWith(GLUED) ? "" : " ") + plain(word)).join("").trim().normalize();
}
