// A bank of names, and what it finds in a picture. This is cutline's names/ package.

const NAMES_FORMAT = 1;
const CANDIDATES = 48;
const [SINGULAR, PLURAL] = "ꝑꝓ";
const POINTER = /(?:\b(an?) )?([ꝑꝓ])/giu;
const [VECTOR_LENGTH, FACTS_GAIN] = [12, 3];
const WORD = /[\p{L}\p{N}]+(?:['-][\p{L}\p{N}]+)*/gu;
const OF_MANY = /(a pile|a crate|a stack|a row|rows)$/;
const COLOURS = /(^| )(red|orange|yellow|green|blue|purple|pink|brown|black|white|gray|silver|gold|golden)( |$)/;
const MALE = { man: "person", men: "people", guy: "person", guys: "people", boy: "child", boys: "children" };
const FEMALE = { woman: "person", women: "people", lady: "person", ladies: "people", girl: "child", girls: "children" };
const PRONOUNS = { his: "their", him: "them", himself: "themselves", her: "their", herself: "themselves" };
const COMPARED = ["man", "boy", "woman", "girl"];
const HER_AS_AN_OBJECT = /\bher\b(?!\s+(?!(?:a|an|the|and|at|in|on|with)\b)\w)/g;

export class Bank {
  /** From `names.json`, and the bytes of `names.safetensors`. */
  constructor({ format, names, ...listing }, bytes) {
    if (format > NAMES_FORMAT) throw new Error("this names.js is older than the model");
    Object.assign(this, listing, { tensors: tensorsIn(bytes), spellings: new Map() });
    this.names = names.map(([text, article, plural, phrase, broader, group]) => ({ text, article, plural, phrase, broader, group }));
    this.names.forEach(({ text, plural }, at) => {
      for (const form of new Set([text.toLowerCase(), plural.toLowerCase()])) {
        if (form) this.spellings.set(form, [...(this.spellings.get(form) ?? []), at]);
      }
    });
  }

  groupOf(name) {
    return this.groups[this.names[name].group];
  }

  isOffered(name) {
    return this.groupOf(name).role !== "word";
  }

  lineage(name) {
    return name < 0 ? [] : [name, ...this.lineage(this.names[name].broader)];
  }

  /** Of one row of `names` or `ways` with a direction. */
  fit(key, row, direction) {
    const rows = this.tensors[key];
    let sum = 0;
    for (let at = 0, first = row * direction.length; at < direction.length; at++) sum += rows[first + at] * direction[at];
    return sum * this.tensors[`${key}_scales`][row];
  }
}

function tensorsIn(bytes) {
  const start = 8 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const { __metadata__, ...header } = JSON.parse(new TextDecoder().decode(bytes.subarray(8, start)));
  const tensorOf = ({ dtype, data_offsets: [first, last] }) =>
    new (dtype === "I8" ? Int8Array : Float32Array)(bytes.slice(start + first, start + last).buffer);
  return Object.fromEntries(Object.entries(header).map(([key, it]) => [key, tensorOf(it)]));
}

export class Finding {
  constructor(bank, embedding) {
    const length = Math.hypot(...embedding) || 1;
    const direction = embedding.map((it) => it / length);
    Object.assign(this, { bank, embedding, direction, fits: bank.names.map((_, at) => bank.fit("names", at, direction)) });
    const offered = [...bank.names.keys()].filter((it) => bank.isOffered(it));
    this.best = offered.sort((a, b) => this.fits[b] - this.fits[a]).slice(0, CANDIDATES).sort((a, b) => a - b);
    const shares = this.#sharesAt(bank.thresholds.sharpness);
    this.chosen = this.#chosenBy(shares);
    this.name = bank.names[this.chosen];
    this.share = Math.min(1, shares.get(this.chosen));
    this.bestFit = Math.max(...[...shares.keys()].filter((it) => bank.lineage(it).includes(this.chosen)).map((it) => this.fits[it]));
  }

  #sharesAt(sharpness) {
    const shares = new Map();
    softmax(this.best.map((it) => sharpness * this.fits[it])).forEach((share, at) => {
      for (const each of this.bank.lineage(this.best[at])) shares.set(each, (shares.get(each) ?? 0) + share);
    });
    return shares;
  }

  #chosenBy(shares) {
    const { names, broad, thresholds } = this.bank;
    for (let chosen = -1; ; ) {
      const likeliest = bestOf([...shares.keys()].filter((it) => names[it].broader === chosen), (it) => shares.get(it));
      const needed = broad.includes(chosen) ? thresholds.under_broad * shares.get(chosen) : thresholds.narrower;
      if (likeliest === undefined || (chosen >= 0 && shares.get(likeliest) < needed)) return chosen;
      chosen = likeliest;
    }
  }

  get trust() {
    const [bias, ofShare, ofFit] = this.bank.thresholds.trust;
    return 1 / (1 + Math.exp(-bias - ofShare * this.share - ofFit * this.bestFit));
  }

  #way(facet) {
    const { bank } = this;
    const [row, texts] = bank.groupOf(this.chosen).ways[facet] ?? [];
    if (!texts) return "";
    const shares = softmax(texts.map((_, at) => bank.thresholds.sharpness * bank.fit("ways", row + at, this.direction)));
    const most = Math.max(...shares);
    return (facet === "medium" ? 1 - shares[0] : most) >= bank.thresholds.facets[facet] ? texts[shares.indexOf(most)] : "";
  }

  // The pointer

  /** What a decoder with a pointer takes for an embedding. */
  withName() {
    const { name, embedding, chosen, bank } = this;
    const vector = bank.tensors.names.subarray(chosen * embedding.length, (chosen + 1) * embedding.length);
    const [gain, { role }] = [VECTOR_LENGTH / (Math.hypot(...vector) || 1), bank.groupOf(chosen)];
    const facts = [2 * this.share - 1, 20 * this.bestFit - 2, /^an?$/.test(name.article), Boolean(name.phrase), role === "scene", role === "kind"];
    return Float32Array.from([...embedding, ...Array.from(vector, (it) => it * gain), ...facts.map((it) => FACTS_GAIN * it)]);
  }

  /** Tennis takes no article, but in "a tennis court" the article is the court's. */
  articleIn(caption) {
    const { bank, name } = this;
    const next = caption.match(/\ban? ꝑ (\w+)/iu)?.[1];
    const isCounted = (it) => /^an?$/.test(it.article);
    const nouns = (bank.spellings.get(next) ?? []).map((it) => bank.names[it]);
    if (isCounted(name) || !nouns.some((it) => it.text === next && isCounted(it))) return name.article;
    return /^[aeio]/i.test(name.text) ? "an" : "a";
  }

  filled(caption, own = this.articleIn(caption)) {
    const { text, plural } = this.name;
    return caption.replace(POINTER, (whole, article, pointer) => {
      let said = pointer.toLowerCase() === PLURAL && plural ? plural : text;
      if (article) said = `${pointer.toLowerCase() === SINGULAR ? own : article} ${said}`.trimStart();
      return whole[0] === whole[0].toLowerCase() ? said : capitalised(said);
    });
  }

  /** The word before a pointer may be an article that must go. */
  filledWords(words, article) {
    const said = [];
    for (const word of words) {
      let text = this.filled(word.text, article);
      if (text !== word.text && said.length) {
        const before = said.pop();
        const both = this.filled(`${before.text} ${word.text}`, article);
        if (both.slice(0, -text.length).includes(" ")) said.push({ ...before, text: both.slice(0, -text.length - 1) });
        else text = both;
      }
      said.push({ ...word, text });
    }
    return said;
  }

  // Nouns

  /** Each with its `spelling`, its `name`, its `fit` and its `support`. The longest name wins. */
  nounsIn(text, scales) {
    const [words, { spellings }, nouns] = [text.toLowerCase().match(WORD) ?? [], this.bank, []];
    for (let at = 0; at < words.length; ) {
      const length = [3, 2, 1].find((it) => spellings.has(words.slice(at, at + it).join(" ")));
      if (length) {
        const spelling = words.slice(at, at + length).join(" ");
        const name = bestOf(spellings.get(spelling), (it) => this.fits[it]);
        const [slope, middle] = scales[Object.hasOwn(scales, spelling) ? spelling : ""];
        nouns.push({ spelling, name, fit: this.fits[name], support: slope * (this.fits[name] - middle) });
      }
      at += length ?? 1;
    }
    return nouns;
  }

  // Gender

  /** With "person" for a gender that the encoder doesn't bear out. One that names both is left alone. */
  withoutGuesses(said, scales = {}) {
    if (!COMPARED.every((it) => Object.hasOwn(scales, it))) return said;
    const spellings = this.nounsIn(said.text.replaceAll("'s", ""), scales).map((it) => it.spelling);
    const [male, female] = [MALE, FEMALE].map((own) => spellings.filter((it) => Object.hasOwn(own, it)));
    if (!male.length === !female.length) return said;
    const [man, boy, woman, girl] = COMPARED.map((it) => this.nounsIn(it, scales)[0].support);
    if (((male.length ? 1 : -1) * (man + boy - woman - girl)) / 2 >= this.bank.thresholds.gender) return said;
    const neutral = new Map([...Object.entries(PRONOUNS), ...[...male, ...female].map((it) => [it, MALE[it] ?? FEMALE[it]])]);
    const reworded = (text) =>
      text.replace(HER_AS_AN_OBJECT, "them").replace(/\b[a-z]+\b(?!-)/gi, (word) => {
        const other = neutral.get(word.toLowerCase()) ?? word;
        return word[0] === word[0].toLowerCase() ? other : capitalised(other);
      });
    const texts = reworded(said.words.map((it) => it.text).join("\n")).split("\n");
    const words = texts.length === said.words.length ? said.words.map((it, at) => ({ ...it, text: texts[at] })) : said.words;
    return { ...said, text: reworded(said.text), words };
  }

  // A plain caption

  bearsOut({ nouns, doubts }, distance) {
    if (!doubts.length) return true;
    const medium = this.#way("medium");
    const isNoPhoto = this.bank.groupOf(this.chosen).role === "kind" || (medium && !medium.includes("photo"));
    const support = [1, distance, ...doubts].reduce((sum, it, at) => sum + it * this.bank.thresholds.borne_out[at], 0);
    return support > 0 && !isNoPhoto && new Set(nouns.map((it) => it.name)).size === nouns.length;
  }

  /** No decoder wrote its words, so each is as likely as the whole, and has no attention. */
  plainly() {
    const text = this.#plainCaption();
    const words = text.split(" ").map((it) => ({ text: it, probability: this.share, attention: null }));
    return { text, score: Math.log(this.share), confidence: this.trust, words, nouns: [] };
  }

  #plainCaption() {
    const frame = this.#way("medium") || this.#way("setting") || "{}";
    const noun = this.#noun(OF_MANY.test(frame));
    return `${capitalised(saysTwice(frame, noun) ? noun : frame.split("{}").join(noun))}.`;
  }

  #noun(isMany) {
    const { text, article, plural, phrase } = this.name;
    const whole = phrase || `${article} ${text}`.trimStart();
    if (phrase || article === "the") return whole;
    let colour = COLOURS.test(text) ? "" : this.#way("colour");
    if (colour === "black and white" && this.#way("medium")) colour = "";
    if (plural && (isMany || this.#way("number"))) return `${colour} ${plural}`.trimStart();
    if (!(colour && article)) return `${colour} ${whole}`.trimStart();
    return `${/^[aeiou]/.test(colour) ? "an" : "a"} ${colour} ${text}`;
  }

  // Keywords

  keywords(nouns, count) {
    const { bank } = this;
    const { thresholds } = bank;
    const isSeen = this.bestFit >= thresholds.keyword_fit;
    const subject = isSeen ? bank.lineage(this.chosen) : [];
    const confirmed = nouns
      .filter((it) => it.support >= thresholds.keyword_support)
      .sort((a, b) => b.support - a.support)
      .map(({ name }) => (bank.isOffered(name) ? name : bank.names[name].broader));
    const others = isSeen ? this.#others(confirmed.length ? thresholds.beside_nouns : thresholds.keyword_share) : [];
    const ours = [...subject.slice(0, 1), ...confirmed, ...subject.slice(1), ...others].filter((it) => it >= 0);
    const texts = [...this.#own(ours), ...ours].map((it) => bank.names[it].text);
    texts.splice(1, 0, ...(this.#way("medium").match(/^an? (.*) of \{\}$/) ?? []).slice(1));
    const stems = texts.map((it) => it.toLowerCase().replace(/s$/, ""));
    return texts.filter((_, at) => stems.indexOf(stems[at]) === at).slice(0, count);
  }

  #others(least) {
    const { names, broad, thresholds } = this.bank;
    const needed = (name) => (names[name].broader >= 0 && !broad.includes(names[name].broader) ? thresholds.narrow_keyword_share : least);
    const shares = [...this.#sharesAt(thresholds.keyword_sharpness)].sort((a, b) => b[1] - a[1]);
    const isRival = (name) => names[name].group === this.name.group && !this.bank.lineage(name).includes(this.chosen);
    const hasLost = (name) => isRival(name) && this.share >= thresholds.narrower;
    return shares.filter(([name, share]) => share >= needed(name) && !broad.includes(name) && !hasLost(name)).map(([name]) => name);
  }

  #own(ours) {
    const { own, thresholds } = this.bank;
    const all = Object.keys(own).map(Number);
    const contests = [[all, this.bestFit], ...ours.map((name) => [all.filter((it) => own[it] === name), this.fits[name]])];
    return contests
      .map(([rivals, toBeat]) => [bestOf(rivals, (it) => this.fits[it]), toBeat])
      .filter(([best, toBeat]) => best !== undefined && this.fits[best] >= toBeat - thresholds.own_margin)
      .map(([best]) => best);
  }
}

function saysTwice(frame, noun) {
  if (frame.endsWith(" of {}") && noun.includes(" of a")) return true;
  const [framing, naming] = [frame, noun].map((it) => it.split(" ").filter((word) => word.length > 3).map((word) => word.replace(/s+$/, "")));
  return framing.some((it) => naming.includes(it));
}

function softmax(logits) {
  const most = Math.max(...logits);
  const weights = logits.map((it) => Math.exp(it - most));
  const total = weights.reduce((sum, it) => sum + it);
  return weights.map((it) => it / total);
}

/** The first of the best; undefined if there are none. */
function bestOf(items, worth) {
  return items.reduce((best, it) => (worth(it) > worth(best) ? it : best), items[0]);
}

function capitalised(text) {
  return text.replace(/^./su, (first) => first.toUpperCase());
}
