"""METEOR 1.5 (Denkowski and Lavie 2014) and SPICE (Anderson et al. 2016), by the toolkit's jars."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cutline.errors import CutlineError, MissingExtraError, cause_of, missing_extra
from cutline.metrics.statistics import Numbers, Statistics

# The jar's parameters for English, and its weights for exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
# A row from the jar: lengths (caption, reference), function words (the same), four counts for each
# kind of match, then chunks, and matched words (caption, reference).
_COLUMNS, _CHUNKS = 23, 20

_CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_CORENLP_ARCHIVE = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
# SPICE writes its result through Java's JavaScript engine, which later versions lack.
_NEWEST_JAVA_FOR_SPICE = 14
# Its serialiser reaches into these, which Java warns of since version 9. Java 8 ignores this.
_JAVA_OPTIONS = ["-Xmx8G", "-XX:+IgnoreUnrecognizedVMOptions"] + [
    f"--add-opens=java.base/java.{package}=ALL-UNNAMED"
    for package in ("lang", "math", "util", "util.concurrent", "net", "text")
]


def toolkit_file(relative: str, metric: str) -> Path:
    spec = find_spec("pycocoevalcap")
    if spec is None or not spec.submodule_search_locations:
        raise missing_extra("java", metric)
    path = Path(next(iter(spec.submodule_search_locations)), relative)
    if not path.is_file():
        raise MissingExtraError(f"{metric} needs {path}, which is missing; reinstall pycocoevalcap")
    return path


def find_java(metric: str) -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=os.path.join(home, "bin"))) or shutil.which("java")
    if not java:
        raise MissingExtraError(
            f"{metric} runs on Java, and there is no `java` on the PATH or under JAVA_HOME; "
            "install a Java runtime, such as OpenJDK"
        )
    return java


@contextmanager
def running_jar(
    metric: str, jar: Path, options: Sequence[str], arguments: Sequence[str], time_limit: float
) -> Iterator["subprocess.Popen[str]"]:
    """The jar's process, killed at the time limit, which ends any read or write that waits on it.

    A body that finds the jar's answers cut short or malformed raises OSError or ValueError.
    """
    plain = ["-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US"]
    command = [find_java(metric), *plain, *options, "-jar", str(jar), *arguments]
    # Its complaints go to a file: a pipe that nobody reads is one way that the toolkit hangs.
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as complaints:
        try:
            process = subprocess.Popen(
                command, cwd=jar.parent, encoding="utf-8", errors="replace",
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=complaints,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise CutlineError(f"{command[0]}: can't be run: {cause_of(error)}") from error
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            _kill(process)

        timer = threading.Timer(time_limit, expire)
        timer.start()
        try:
            yield process
        except (OSError, ValueError) as error:
            if expired.is_set():
                raise CutlineError(
                    f"{metric} was stopped after {time_limit:g} seconds; --time-limit allows more"
                ) from None
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            complaints.seek(0)
            lines = [line.strip() for line in complaints if line.strip()]
            thrown = [line for line in lines if "Exception" in line or "Error" in line]
            cause = (thrown or lines or [cause_of(error)])[0]
            raise CutlineError(f"{metric}'s jar failed: {cause}") from error
        finally:
            timer.cancel()
            _kill(process)
            with suppress(OSError):
                process.__exit__(None, None, None)


def _kill(process: "subprocess.Popen[str]") -> None:
    """With its children: `java` may be a script that started the real one."""
    if process.returncode is not None:
        return
    with suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, 9)
        else:
            process.kill()


def find_meteor() -> Path:
    jar = toolkit_file("meteor/meteor-1.5.jar", "METEOR")
    toolkit_file("meteor/data/paraphrase-en.gz", "METEOR")
    find_java("METEOR")
    return jar


def meteor_statistics(
    captions: Sequence[str], references: Sequence[Sequence[str]], time_limit: float
) -> Statistics:
    """The jar aligns the words and counts. Its own scores must equal ours from its counts."""
    arguments = ["-", "-", "-stdio", "-l", "en", "-norm"]
    with running_jar("METEOR", find_meteor(), ["-Xmx2G"], arguments, time_limit) as jar:

        def ask(fields: Sequence[str], answers: int) -> list[str]:
            assert jar.stdin is not None
            assert jar.stdout is not None
            jar.stdin.write(" ||| ".join(field.replace("|||", "") for field in fields) + "\n")
            jar.stdin.flush()
            return [jar.stdout.readline().strip() for _ in range(answers)]

        counts = []
        for caption, own in zip(captions, references, strict=True):
            counts += ask(["SCORE", *own, caption], 1)
            if len(counts[-1].split()) != _COLUMNS:
                raise ValueError(f"it answered {counts[-1]!r}")
        scores = np.array([float(line) for line in ask(["EVAL", *counts], len(counts) + 1)])
        rows = np.array([line.split() for line in counts], np.float64)

    # A caption that matches whole and in order has no fragmentation, and adds none to the corpus.
    rows[(rows[:, _CHUNKS] == 1) & (rows[:, -2:] == rows[:, :2]).all(axis=1), _CHUNKS] = 0
    if not np.allclose(_aggregate(np.vstack([rows, rows.sum(axis=0)]))[:, 0], scores, atol=1e-9):
        raise CutlineError(
            "METEOR's jar doesn't score as version 1.5 does; reinstall pycocoevalcap"
        )
    return Statistics(("meteor",), rows, _aggregate)


def _aggregate(sums: Numbers) -> Numbers:
    lengths, function_words = sums[:, 0:2], sums[:, 2:4]
    # (samples, kind of match, content or function word, caption or reference)
    matches = sums[:, 4:_CHUNKS].reshape(-1, len(_MATCH_WEIGHTS), 2, 2)
    weighted = np.einsum("skwt,k,w->st", matches, _MATCH_WEIGHTS, np.array([_DELTA, 1 - _DELTA]))
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = _DELTA * (lengths - function_words) + (1 - _DELTA) * function_words
        precision, recall = (weighted / sizes).T
        mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = sums[:, _CHUNKS] / sums[:, -2:].mean(axis=1)
        scores: Numbers = np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA))
    return scores[:, None]


def find_spice() -> Path:
    jar = toolkit_file("spice/spice-1.0.jar", "SPICE")
    if (version := _version_of(java := find_java("SPICE"))) > _NEWEST_JAVA_FOR_SPICE:
        raise MissingExtraError(
            f"SPICE needs Java 8 to {_NEWEST_JAVA_FOR_SPICE}, for its JavaScript engine, and "
            f"{java} is Java {version}; install an older one and set JAVA_HOME to its folder"
        )
    if missing := [name for name in _CORENLP_JARS if not (jar.parent / "lib" / name).is_file()]:
        raise MissingExtraError(
            f"SPICE needs Stanford CoreNLP 3.6.0: take {' and '.join(missing)} from "
            f"{_CORENLP_ARCHIVE} and put them in {jar.parent / 'lib'}"
        )
    return jar


def _version_of(java: str) -> int:
    """0 if it doesn't say, and then running the jar shows what is wrong."""
    try:
        said = subprocess.run([java, "-version"], capture_output=True, timeout=30).stderr
    except (OSError, subprocess.TimeoutExpired):
        return 0
    match = re.search(rb'version "(?:1\.)?(\d+)', said)
    return int(match[1]) if match else 0


def spice_statistics(
    captions: Sequence[str], references: Sequence[Sequence[str]], time_limit: float
) -> Statistics:
    images = [
        {"image_id": number, "test": caption, "refs": list(own)}
        for number, (caption, own) in enumerate(zip(captions, references, strict=True))
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "input.json"), Path(folder, "output.json")
        given.write_text(json.dumps(images), encoding="utf-8")
        arguments = [str(given), "-out", str(results), "-silent"]
        with running_jar("SPICE", find_spice(), _JAVA_OPTIONS, arguments, time_limit) as jar:
            jar.communicate()
            if jar.returncode:
                raise ValueError(f"it exited with status {jar.returncode}")
            values = _f_scores(results.read_text(encoding="utf-8"), len(images))
    return Statistics.mean_of("spice", np.array(values))


def _f_scores(text: str, images: int) -> list[float]:
    try:
        by_image = {int(item["image_id"]): item["scores"]["All"]["f"] for item in json.loads(text)}
        # There is no F-score when neither side has a tuple, and so nothing is matched.
        return [float(np.nan_to_num(float(by_image[number] or 0))) for number in range(images)]
    except (KeyError, TypeError) as error:
        raise ValueError(f"its results lack {error}") from error
