"""Run one captioning job again and again, while it is killed and its folders come and go.

python tests/faults/vanishing.py [--histories 200] [--seed 0]

A caption is finished once it has been seen in the journal or the output. From then on it must be
in one of them, and in the output after any run that writes one. An output never loses a row.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from PIL import Image
from plain_engine import PlainEngine

from cutline.cli import main
from cutline.inference import captioner

FOLDERS = {"a": "red", "b": "green", "c/deep": "blue"}
TRUTH = {f"{it}/{n}.png": f"something {colour}" for it, colour in FOLDERS.items() for n in range(3)}
RUNS = 8


def toggle(folder, leaves_mount_point):
    if (away := Path("away", folder.replace("/", "-"))).exists():
        away.replace(folder)
    else:
        Path(folder).rename(away)
        if leaves_mount_point:
            Path(folder).mkdir()


def run(flags, events):
    """The exit status. `events[n]` happens at the nth picture read, or file touched."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    moments = iter(range(10**9))

    def reach(event, arguments):
        path = str(arguments[0]) if event in ("open", "os.rename", "os.remove") else ""
        if any(part in path for part in (".png", ".part", "outputs")):
            events.pop(next(moments), lambda: None)()

    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    sys.argv = ["cutline", "caption", "a", "b", "c", "--output", "all.jsonl", *flags]
    sys.addaudithook(reach)
    try:
        main()
    except SystemExit as ended:
        os._exit(ended.code or 0)
    except BaseException:
        traceback.print_exc()
    os._exit(99)


def held_in(name):
    lines = Path(name).read_text().splitlines() if Path(name).exists() else []
    rows = [row for row in map(json.loads, lines) if "text" in row]
    return [(os.path.relpath(row["file_name"]), row["text"]) for row in rows]


def fault_in_a_history(rng):
    Path("away").mkdir()
    for name in TRUTH:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), FOLDERS[os.path.dirname(name)]).save(name)
    finished, written = set(), set()
    for number in range(RUNS):
        folder, events = (rng.choice(list(FOLDERS)), rng.random() < 0.5), {}
        if rng.random() < 0.5:
            toggle(*folder)
        elif rng.random() < 0.6:
            events[rng.randrange(12)] = lambda folder=folder: toggle(*folder)
        if rng.random() < 0.5:
            events[rng.randrange(24)] = lambda: os.kill(os.getpid(), signal.SIGKILL)
        flags = rng.choice([[], [], ["--existing", "overwrite"], ["--shard", "1/1000"]])
        status, rows = run(flags, events), held_in("all.jsonl")
        kept = {*rows, *held_in("all.jsonl.partial")}
        if status not in (0, 1, 2, -signal.SIGKILL):
            return f"run {number} crashed"
        if lost := (finished - kept) | (written - set(rows)):
            return f"run {number} lost {sorted(lost)}"
        if status in (0, 1) and "--shard" not in flags and kept != set(rows):
            return f"run {number} left {sorted(kept - set(rows))} out of the output"
        if len(rows) != len(set(rows)) or not kept <= TRUTH.items():
            return f"run {number} wrote wrong rows"
        finished, written = kept, set(rows)
    for folder in FOLDERS:
        if Path("away", folder.replace("/", "-")).exists():
            toggle(folder, False)
    if run([], {}) or held_in("all.jsonl") != list(TRUTH.items()):
        return "the last run didn't give every caption"
    return "the journal is left" if Path("all.jsonl.partial").exists() else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    asked, faults = parser.parse_args(), 0
    for module in ("cutline.jobs", "filelock", "PIL.PngImagePlugin", "PIL.JpegImagePlugin"):
        import_module(module)  # Once, and not in every fork.
    captioner._engine_of = lambda *_: PlainEngine()
    for seed in range(asked.seed, asked.seed + asked.histories):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            os.environ["CUTLINE_CACHE"] = "cache"
            if fault := fault_in_a_history(random.Random(seed)):
                faults += 1
                print(f"seed {seed}: {fault}\n{Path('log').read_text()[-1500:]}", flush=True)
    print(f"{asked.histories - faults} of {asked.histories} histories lost nothing")
    sys.exit(bool(faults))
