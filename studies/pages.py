"""Rewrites the tables and plots of docs/papers.md and docs/benchmarks.md from the stored results.

python studies/pages.py
"""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from cutline.report.plots import Point, curves, quality_against_size
from cutline.study.design import read_study
from cutline.study.reports import as_markdown, for_people
from cutline.study.results import Entry, Results, entries_of, row_of

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"

_LEVEL = 3
_CODES = {"words": "words", "variable radix": "COMIC", "radix": "radix", "characters": "characters"}
_PLOTTED = (
    "quick", "tiny", "COMIC", "self-critical", "words", "radix", "characters", "slim baseline",
    "Show and Tell", "Show, Attend and Tell", "ResNet-18", "ResNet-50",
)  # fmt: skip

Entries = Mapping[tuple[str, str], Entry]


def pages() -> dict[Path, str]:
    tables = {}
    for study in ("flickr8k", "coco-claims", "coco-codes"):
        claims = tomllib.loads((HERE / study / "claims.toml").read_text(encoding="utf-8"))
        found = _entries(study)
        tables |= {name: _claims_table(own, found) for name, own in claims.items()}
    tables |= {
        name: _table(name) for name in ("flickr8k", "coco-claims", "coco", "rivals", "small")
    }
    return {
        path: re.sub(
            r"(<!-- ([\w-]+) -->\n).*?(<!-- end -->)",
            lambda match: f"{match[1]}\n{tables[match[2]]}\n{match[3]}",
            path.read_text(encoding="utf-8"),
            flags=re.S,
        )
        for path in (DOCS / "papers.md", DOCS / "benchmarks.md")
    }


def _entries(name: str) -> Entries:
    return entries_of(read_study(HERE / f"{name}.toml", {}, {}), Results(HERE / name))


def _table(name: str) -> str:
    """Where the page has tables of claims, they hold the comparisons."""
    entries = list(_entries(name).values())
    own = [it for it in entries if it.corpus == entries[0].corpus]
    baseline = own[0] if name in ("rivals", "coco") else None
    left_out = dict.fromkeys(["baseline", "novel"])
    if name not in ("rivals", "small"):  # Their runs shared the cores unevenly with other work.
        left_out |= dict.fromkeys(["training_minutes", "pictures_a_second"])
    return as_markdown(for_people([row_of(it, baseline) | left_out for it in own]))


def _claims_table(claims: list[dict[str, str]], found: Entries) -> str:
    table = [["claim", "theirs", "our variants", "ours", "difference", "here it"]]
    for claim in claims:
        corpus = claim.get("corpus", next(iter(found.values())).corpus)
        one, other = (found[claim[it], corpus] for it in ("of", "against"))
        gap = one.against(other)["cider"]
        table.append(
            [
                claim["claim"],
                claim.get("theirs", ""),
                f"{one.variant} / {other.variant}",
                f"{one.scores['cider']:.1f} against {gap.baseline:.1f}",
                "{:+.1f} ({:+.1f} to {:+.1f})".format(gap.difference, *gap.interval),
                _verdict(claim["expects"], *gap.interval),
            ]
        )
    return as_markdown(table if table[1][1] else [[row[0], *row[2:]] for row in table])


def _verdict(expects: str, low: float, high: float) -> str:
    if expects == "level":
        holds, fails = max(-low, high) < _LEVEL, max(low, -high) > _LEVEL
    else:
        holds, fails = low > 0, high < 0
    return "holds" if holds else "fails" if fails else "can't be told apart"


def _draw(found: Entries) -> None:
    plotted = [found[name, "flickr8k"] for name in _PLOTTED]
    points = [
        Point(it.variant, it.seeds[0].parameters, it.scores["cider"], it.intervals["cider"])
        for it in plotted
    ]
    lines = {label: found[name, "flickr8k"].curve for label, name in _CODES.items()}
    for name, svg in {
        "quality-against-size": quality_against_size(points),
        "codes": curves(lines, "epoch", "validation CIDEr-D"),
    }.items():
        (DOCS / "pictures" / f"{name}.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
    _draw({**_entries("flickr8k"), **_entries("small")})
