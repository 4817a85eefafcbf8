"""The figures of the shipped models' cards, and those of adapting one.

    python benchmarks/quality DATA [--only PART ...] [--model DIR] [--split val] [--share DIR]

DATA holds flickr8k, flickr8k-zh, coco-6k, coco-sample and coco-scores. Tune with --split val.
"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

PARTS = ("captions", "knowing", "swapping", "adapting", "shop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--share", type=Path, default="/usr/share", help="See strangers.py.")
    parser.add_argument("--groceries", type=Path, help="The Grocery Store Dataset's `dataset`.")
    parser.add_argument("--imagen", type=Path, help="See knowing.py.")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asked.scratch = Path(scratch)
        for part in asked.only:
            print(f"\n# {part}", flush=True)
            import_module(part).run(asked)


main()
