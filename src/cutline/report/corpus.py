"""`inspect --report`"""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cutline.corpus.model import Corpus
from cutline.report.pages import write_page

_WORDS, _SAMPLES, _LONGEST, _PROBLEMS = 50, 12, 40, 500
_MINIMUM_COUNTS = (1, 2, 3, 4, 5, 10, 20, 50)


def write_corpus_report(
    path: Path,
    corpus: Corpus,
    facts: Mapping[str, Any],
    words: Counter[str],
    lengths: Sequence[int],
) -> None:
    ranked = [(word, count) for word, count in words.most_common() if word.strip()]
    of_length = Counter(min(length, _LONGEST) for length in lengths)
    coverage = []
    for least in _MINIMUM_COUNTS:
        kept = [count for count in words.values() if count >= least]
        coverage.append((least, len(kept), 100 * sum(kept) / words.total()))
    write_page(
        path, "corpus", title=f"The corpus {corpus.name}", facts=facts, coverage=coverage,
        commonest=ranked[:_WORDS], rarest=ranked[::-1][:_WORDS],
        lengths=[
            (f"{length} or more" if length == _LONGEST else str(length), of_length[length])
            for length in range(min(of_length), max(of_length) + 1)
        ],
        samples=random.Random(0).sample(corpus.examples, min(_SAMPLES, len(corpus.examples))),
        problems=corpus.problems[:_PROBLEMS], credit=corpus.credit,
    )  # fmt: skip
