"""`inspect`: what a corpus holds, what is wrong with it, and what each code would cost on it."""

import heapq
import os
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cutline.arguments import checked
from cutline.corpus.detection import files_read
from cutline.corpus.examples import Corpus, Example
from cutline.corpus.finder import picture_roots
from cutline.corpus.names import stem_of
from cutline.corpus.pictures import check_pictures
from cutline.corpus.reader import read_corpus
from cutline.events import Listener, ignore
from cutline.folders import has_picture_suffix, is_mask, walk
from cutline.model.decoders import decoder_parameters
from cutline.model.encoder_files import encoder_size
from cutline.options import ReadOptions
from cutline.recipe import Recipe, TextSettings, load_recipe
from cutline.report.pages import checked_page, write_corpus_report
from cutline.text.codes import CODES, kept_tokens, min_count_for, new_vocabulary, word_splitter
from cutline.text.exact import join_exactly
from cutline.text.words import UNKNOWN, join_words, split_words

_CHANGES_SHOWN = 3


@checked
def inspect(
    data: str | os.PathLike[str],
    *,
    recipe: str | os.PathLike[str] = "default",
    settings: Mapping[str, object] | None = None,
    report: str | os.PathLike[str] | None = None,
    reading: ReadOptions | None = None,
    on_event: Listener | None = None,
) -> dict[str, Any]:
    """Describe a corpus as `train` would see it with this recipe. It opens every picture."""
    chosen = load_recipe(recipe).updated(settings or {})
    page = checked_page(report, inputs=chain([recipe], files_read([data], reading)))
    whole = read_corpus(data, reading)
    corpus, _ = check_pictures(whole, on_event or ignore)
    splits = {name: corpus.split(name) for name in corpus.split_sizes()}
    # Words are counted as the papers count them, so that every recipe's figures compare.
    plain = chosen.updated({"text.exact": False})
    tallies = {name: _Tally(examples, plain) for name, examples in splits.items()}
    taught = splits.get("train") or corpus.examples
    learned = tallies.get("train") or _Tally(taught, plain)
    min_count = min_count_for(learned.words, plain.text)
    kept = kept_tokens(learned.words, plain.text)
    known = set(kept) - {UNKNOWN}
    # Subwords take an extra and some seconds, so they are worked out only if they are asked for.
    codes = [code for code in CODES if code != "subword" or code == chosen.text.code]
    costs = {code: _cost(code, learned, kept, plain) for code in codes}
    if chosen.text.exact:
        exact = _Tally(taught, chosen)
        costs["exact"] = _cost(
            chosen.text.code, exact, kept_tokens(exact.words, chosen.text), chosen
        )
    lengths = np.concatenate([tally.lengths for tally in tallies.values()])
    facts = {
        "layout": corpus.layout,
        "images": len(corpus.examples),
        "captions": len(lengths),
        "uncaptioned": _without_captions(whole, reading or ReadOptions()),
        "own_split": corpus.own_split,
        "splits": {
            name: {
                "images": len(splits[name]),
                "captions": len(tally.lengths),
                "unknown_rate": tally.unknown_rate(known),
            }
            for name, tally in tallies.items()
        },
        "lengths": {
            "min": int(lengths.min()),
            "median": float(np.median(lengths)),
            "mean": float(lengths.mean()),
            "max": int(lengths.max()),
            "cut": int((lengths > chosen.text.max_words).sum()),
        },
        "vocabulary": {"distinct": len(learned.words), "min_count": min_count, "kept": len(known)},
        "codes": costs,
        "exact": chosen.text.exact,
        "changes": _changes(taught, chosen.text, known),
        "problems": [
            {"kind": it.kind, "where": it.where, "cause": it.cause} for it in corpus.problems
        ],
        "warnings": list(corpus.warnings),
    }
    if page:
        write_corpus_report(page, corpus, facts, learned.words, lengths.tolist())
    return facts


def _without_captions(corpus: Corpus, reading: ReadOptions) -> list[str]:
    """The pictures that have none, whether the corpus names them or they only lie among its own."""
    used = {os.path.abspath(it.picture) for it in corpus.examples if isinstance(it.picture, Path)}
    unused: dict[str, str] = {}
    for root in picture_roots(Path(corpus.source), reading.images) if used else ():
        files = {os.path.abspath(it): it for it in walk(root)}
        if not used.isdisjoint(files):
            unused |= {
                place: str(it)
                for place, it in files.items()
                if place not in used and has_picture_suffix(it.name) and not is_mask(it.name)
            }
    stems = set(map(stem_of, unused))
    return [
        *unused.values(),
        *(it.name for it in corpus.uncaptioned if stem_of(it.name) not in stems),
    ]


class _Tally:
    def __init__(self, examples: Sequence[Example], recipe: Recipe) -> None:
        self.words: Counter[str] = Counter()
        self.trained_on: Counter[str] = Counter()
        self.lengths: list[int] = []
        words_of = word_splitter(recipe.text)
        for example in examples:
            for caption in example.captions:
                words = words_of(caption)
                self.words.update(words)
                self.trained_on.update(words[: recipe.text.max_words])
                self.lengths.append(len(words))

    def unknown_rate(self, known: set[str]) -> float:
        unknown = sum(count for word, count in self.words.items() if word not in known)
        return 100 * unknown / max(1, self.words.total())


def _cost(code: str, tally: _Tally, kept: Mapping[str, int], recipe: Recipe) -> dict[str, Any]:
    vocabulary = new_vocabulary(kept, recipe.text.model_copy(update={"code": code}))
    encoder = encoder_size(recipe.encoder)
    spelled = sum(n * len(vocabulary.encode([word])) for word, n in tally.trained_on.items())
    return {
        "symbols": vocabulary.symbols,
        "steps": spelled / len(tally.lengths) + 1,  # The end is a step too.
        "decoder_parameters": decoder_parameters(
            recipe.decoder, vocabulary.symbols, encoder.channels, encoder.embedding
        ),
    }


def _changes(examples: Sequence[Example], text: TextSettings, known: set[str]) -> dict[str, Any]:
    """How the captions that a model would learn differ from those that were written."""
    words_of, causes, changed = word_splitter(text), Counter[str](), []
    captions = [unicodedata.normalize("NFC", it) for own in examples for it in own.captions]
    for caption in captions:
        words = words_of(caption)
        found = {"cut short": len(words) > text.max_words}
        if text.exact:
            learned = join_exactly(words[: text.max_words])
        else:
            learned = join_words(it if it in known else UNKNOWN for it in words[: text.max_words])
            found |= {
                "case": text.lowercase and caption != caption.lower(),
                "punctuation or spacing": join_words(split_words(caption, False)) != caption,
                "dictionary forms": text.lemmatise
                and words != split_words(caption, text.lowercase),
                "unknown words": not known.issuperset(words),
            }
        if learned != caption:
            causes.update(cause for cause, holds in found.items() if holds)
            changed.append((sum(found.values()), caption, learned))
    worst = heapq.nlargest(_CHANGES_SHOWN, changed, key=lambda it: it[0])
    return {
        "of": len(captions),
        "changed": len(changed),
        "causes": dict(causes.most_common()),
        "examples": [{"written": written, "learned": learned} for _, written, learned in worst],
    }
