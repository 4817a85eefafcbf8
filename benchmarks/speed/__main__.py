"""The speed figures of docs/benchmarks.md.

    python benchmarks/speed PHOTOS CORPUS [--only PART ...] [--device cuda] [--rounds N]

PHOTOS is a folder of ordinary photos to caption. CORPUS is Flickr8k, or any corpus of its size.
"""

import argparse
import os
import platform
import re
import sys
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

PARTS = (
    "captioning",
    "precisions",
    "searching",
    "starting",
    "training",
    "crowding",
    "filling",
    "scaling",
    "serving",
    "browsing",
    "reviewing",
)


def processor() -> str:
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", described)
    flags = sorted(set(re.findall(r"\b(avx2|avx512f|\w*vnni|\w*bf16|asimddp)\b", described)))
    return f"{name[1] if name else platform.processor()} ({', '.join(flags)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CUTLINE_CACHE"] = os.path.join(scratch, "cache")
        asked.scratch = Path(scratch)
        from cutline.machine import usable_cores

        libraries = (f"{it} {version(it)}" for it in ("onnxruntime", "torch", "transformers"))
        print(f"{usable_cores()} cores of {processor()}; {asked.device}; {', '.join(libraries)}")
        for part in asked.only:
            print(f"\n# {part}", flush=True)
            import_module(part).run(asked)


main()
