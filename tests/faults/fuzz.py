"""Fuzz the parsers, guided by coverage. It needs `pip install atheris`.

python tests/faults/fuzz.py OUT [--minutes 10] [PARSER...]

The first input for each distinct fault is left in OUT, with its traceback.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path


def fuzz(name, folder, out, minutes):
    import atheris

    with atheris.instrument_imports(include=["cutline", "tarfile"]):
        from parsers import PARSERS

        parse, seeds = PARSERS[name]
        (corpus := out / name).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
            assert parse(seed, folder), "a good input must give a result"

    def attempt(content):
        try:
            parse(content, folder)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [it for it in frames if "cutline" in Path(it.filename).parts]
            last = (ours or frames)[-1]
            kept = out / f"fault-{name}-{type(error).__name__}-{last.name}-{last.lineno}"
            if not kept.exists():
                kept.write_bytes(content)
                Path(f"{kept}.txt").write_text(traceback.format_exc(), errors="replace")

    flags = {"max_total_time": round(60 * minutes), "timeout": 20, "seed": 1, "max_len": 8192}
    flags["artifact_prefix"] = out / f"fault-{name}-"
    atheris.Setup([name, str(corpus), *(f"-{key}={it}" for key, it in flags.items())], attempt)
    atheris.Fuzz()


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("out", type=Path)
    arguments.add_argument("names", nargs="*", metavar="PARSER", help="of parsers.py")
    arguments.add_argument("--minutes", type=float, default=10)
    asked = arguments.parse_intermixed_args()
    if os.environ.get("FUZZING"):
        fuzz(os.environ["FUZZING"], Path(os.environ["FUZZING_IN"]), asked.out, asked.minutes)
    from parsers import PARSERS

    failed = False
    for name in asked.names or PARSERS:  # libFuzzer ends its process, so each gets its own.
        with tempfile.TemporaryDirectory() as scratch:
            own = os.environ | {"FUZZING": name, "FUZZING_IN": scratch}
            ran = subprocess.run([sys.executable, *sys.argv], env=own, capture_output=True)
        faults = [it for it in asked.out.glob(f"fault-{name}-*") if it.suffix != ".txt"]
        last = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        print(f"{name}: {len(faults)} faults. {last}", flush=True)
        failed |= bool(faults or ran.returncode)
    sys.exit(failed)


if __name__ == "__main__":
    main()
