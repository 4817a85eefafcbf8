"""Kill commands with SIGKILL at seeded moments, run them again, and compare with an unbroken run.

python tests/faults/kills.py [--kills 30] [--seed 0] [--graphs FOLDER] [JOB...]

A moment is a report of progress, or a file's being opened to write, renamed or removed. The kill
comes at one, or a little after it. Moments of each kind take turns, so that the rare are covered.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections import Counter
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # Every command is a fork of this process.
sys.path.insert(0, str(Path(__file__).parents[1]))

from drawing import TINY, draw_many, drawn_corpus, flags, save_tiny_encoder
from safetensors.numpy import load_file

from cutline.cli import console, main
from cutline.training import feature_cache, loop
from cutline.training import run as _imported_before_the_forks  # noqa: F401

STAGES = {"train.epochs": 2, "train.augment": "flip", "self_critical.method": "sample"}
for stage in ("fine_tune", "self_critical"):
    STAGES |= {f"{stage}.epochs": 2, f"{stage}.epoch_pictures": 36, f"{stage}.batch_size": 12}
TRAIN = ["train", "../shapes", "--out", "out", "--resume"]
CAPTION = ["caption", "photos", "--model", "../model", "--min-confidence", "0"]
JOBS = {
    "train": TRAIN + flags(TINY | STAGES | {"encoder.name": "../encoder"}),
    "output": [*CAPTION, "--output", "out/captions.csv"],
    "sidecar": [*CAPTION, "--format", "sidecar", "--existing", "append"],
    "xmp": [*CAPTION, "--format", "xmp"],
    "embed": ["caption", "photos/00[01].png", *CAPTION[2:], "--format", "xmp", "--embed"],
    "export": ["export", "../model", "--out", "out"],
}
if not shutil.which("exiftool"):
    del JOBS["embed"]
EXPORTING = "Building the ONNX graphs"


def kind_of(event, arguments):
    if event == "open" and isinstance(arguments[2], int) and arguments[2] & os.O_ACCMODE:
        path = arguments[0]
    elif event in ("os.rename", "os.remove"):
        path = arguments[event == "os.rename"]
    else:
        return None
    parts = Path(os.path.relpath(path)).parts if isinstance(path, str | Path) else ("..",)
    if parts[0] == "cache":
        return "the cache"
    if parts[0] not in ("out", "photos"):
        return None
    return "the checkpoint" if "checkpoint" in parts[-1] else event.removeprefix("os.")


def run(folder, arguments, kill=(None, 0, 0)):
    """The exit status, and how many moments of each kind came."""
    if child := os.fork():
        ended = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return ended, Counter() if ended else Counter(json.loads((folder / "seen").read_text()))
    os.chdir(folder)
    os.environ["CUTLINE_CACHE"], sys.argv, seen = "cache", ["cutline", *arguments], Counter()
    for stream in (1, 2):
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)

    def reach(kind):
        seen[kind] += 1
        if kind and (kind, seen[kind]) == kill[:2]:
            (timer := threading.Timer(kill[2], os.kill, (os.getpid(), signal.SIGKILL))).start()
            if not kill[2]:
                timer.join()

    def report(self, event):
        reach(getattr(event, "stage", None) or (EXPORTING if event.text == EXPORTING else None))

    console._Display.__call__ = report
    loop._CHECKPOINT_SECONDS, feature_cache._SHARD_PICTURES = 0, 16
    sys.addaudithook(lambda *event: reach(kind_of(*event)))
    try:
        main()
    except SystemExit as ended:
        if kill[0] and seen[kill[0]] >= kill[1]:
            threading.Event().wait()  # For a kill that is on its way.
        Path("seen").write_text(json.dumps({kind: it for kind, it in seen.items() if kind}))
        os._exit(ended.code or 0)
    except BaseException:
        traceback.print_exc()
    os._exit(99)


def begun(root, name):
    shutil.copytree(root / "photos", root / name / "photos")
    if (root / "graphs").exists():
        (root / name / "cache").mkdir()
        (root / name / "cache" / "graphs").symlink_to(root / "graphs")
    return root / name


def results(folder, hidden=True):
    """Every file of the job's, less how long things took."""
    found = {}
    for path in (it for top in ("out", "photos") for it in (folder / top).rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_dir() or (not hidden and "/." in name):
            continue
        if path.suffix == ".safetensors":
            found[name] = {key: it.tobytes() for key, it in load_file(path).items()}
        elif path.name == "metrics.jsonl":
            lines = path.read_text().splitlines()
            found[name] = [json.loads(line) | {"seconds": 0} for line in lines]
        elif path.name == "model.json":
            found[name] = json.loads(path.read_text())["checksums"]
        else:
            found[name] = path.read_bytes()
    return found


def fault_after(job, folder, before, unbroken):
    """What is wrong with a killed job's folder, or with what running it again makes of that."""
    if is_a_model := (folder / "out/model.json").exists():
        if run(folder, ["caption", "photos/000.png", "--model", "out"])[0]:
            return "the model doesn't caption"
    if job not in ("train", "export"):
        for name, content in results(folder, hidden=False).items():
            if content not in (before.get(name), unbroken.get(name)) and "partial" not in name:
                return f"{name} is half written"
    is_done = job == "export" and is_a_model
    if not is_done and run(folder, JOBS[job])[0]:
        return f"it didn't finish: {(folder / 'log').read_text()[-600:]}"
    ours = results(folder, hidden=not is_done)
    wrong = [name for name in ours.keys() | unbroken.keys() if ours.get(name) != unbroken.get(name)]
    return f"{', '.join(sorted(wrong))} differ" if wrong else None


def try_job(root, job, kills, rng):
    """How many kills it didn't survive."""
    before = results(folder := begun(root, f"unbroken-{job}"))
    ended, moments = run(folder, JOBS[job])
    assert ended == 0, (folder / "log").read_text()
    unbroken, kinds, faults = results(folder), rng.sample(sorted(moments), len(moments)), 0
    assert unbroken != before
    kinds.sort(key=lambda it: it not in ("the cache", "the checkpoint", "rename"))
    for number in range(kills):
        kind = kinds[number % len(kinds)]
        delay = rng.uniform(0, 3) if kind == EXPORTING else rng.choice([0, rng.uniform(0, 0.01)])
        kill, folder = (kind, rng.randint(1, moments[kind]), delay), begun(root, "killed")
        was_killed = run(folder, JOBS[job], kill)[0] == -signal.SIGKILL
        fault = fault_after(job, folder, before, unbroken) if was_killed else "it wasn't killed"
        faults += bool(fault)
        when = f"{delay:.3f} s after {kind}, {kill[1]} of {moments[kind]}"
        print(f"{job}, {when}: {fault or 'survived'}", flush=True)
        shutil.rmtree(folder)
    return faults


def prepare(root, graphs):
    if graphs:
        (root / "graphs").symlink_to(graphs.resolve(strict=True))
    save_tiny_encoder(root / "encoder")
    drawn_corpus(root / "shapes", 90)
    for name in list(draw_many(root / "photos", 40, seed=2))[::2]:
        (root / "photos" / name).with_suffix(".txt").write_text("someone's own line\n")
    first = begun(root, "first")
    assert run(first, JOBS["train"])[0] == 0, (first / "log").read_text()
    (first / "out").rename(root / "model")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--kills", type=int, default=30, help="for each job")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--graphs", type=Path, help="a cache of graphs, to spare each its tracing")
    asked = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(root := Path(scratch).resolve(), asked.graphs)
        jobs = asked.jobs or JOBS
        faults = sum(try_job(root, it, asked.kills, random.Random(asked.seed)) for it in jobs)
    print(f"{len(jobs) * asked.kills - faults} of {len(jobs) * asked.kills} kills survived")
    sys.exit(bool(faults))
