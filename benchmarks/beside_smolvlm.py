"""cutline's models beside SmolVLM with its real weights: quality, speed and memory.

    python benchmarks/beside_smolvlm.py COCO [--photos N] [--split val] [--prompt TEXT]

Each is one whole `cutline caption` command, on the same photos. Choose a prompt on `val`.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import CUTLINE, measure

import cutline
from cutline.corpus.pictures import content_of
from cutline.corpus.reader import read_corpus

PEER = "vlm:HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Write a short caption for this photo."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--photos", type=int, default=150)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--opening", default="A", help="How the peer's reply starts.")
    parser.add_argument("--peer", default=PEER)
    asked = parser.parse_args()
    contestants = {
        "default": [],
        "default --fast": ["--fast"],
        "small": ["--model", "small"],
        asked.peer: ["--model", asked.peer, "--prompt", asked.prompt, "--opening", asked.opening],
    }
    with tempfile.TemporaryDirectory() as scratch:
        references = {}
        for example in read_corpus(asked.coco).split(asked.split)[: asked.photos]:
            (path := Path(scratch, Path(example.name).name)).write_bytes(content_of(example))
            references[str(path)] = list(example.captions)
        runs = {}
        for name, flags in contestants.items():
            measure(*CUTLINE, "caption", next(iter(references)), *flags)  # Downloads and caches.
            runs[name] = measure(*CUTLINE, "caption", scratch, *flags, some_may_fail=True)
        scoring, first = cutline.ScoreOptions(grounding=True, frequencies=asked.coco), None
        for name, run in runs.items():
            said = dict(line.split("\t") for line in run.output.splitlines())
            speed = f"{len(references) / run.seconds:.2f} photos a second, {run.megabytes:,.0f} MB"
            print(f"{name}: {speed}, {len(references) - len(said)} failed", flush=True)
            said = dict.fromkeys(references, "") | said
            show(cutline.score(said, references, baseline=first, scoring=scoring))
            first = first or said


def show(result: cutline.Scores) -> None:
    for name in ("cider", "siglip2", "invented"):
        line = "  {} {:.1f} ({:.1f} to {:.1f})".format(
            name, result.scores[name], *result.intervals[name]
        )
        if gap := result.comparison.get(name):
            line += ", {:+.1f} ({:+.1f} to {:+.1f}), p {:.3f}".format(
                gap.difference, *gap.interval, gap.p_value
            )
        print(line)
    print(f"  {result.captions['mean_length']:.1f} words", flush=True)


main()
