"""METEOR through its real jar. SPICE, and jars that misbehave, through a script in Java's place."""

import json
import os
import sys

import pytest
from pycocoevalcap.meteor.meteor import Meteor
from toolkit import needs_java

import cutline
from cutline import CutlineError, ScoreOptions
from cutline.metrics import meteor_and_spice as spice

REFERENCES = {
    1: ["a dog is running on the grass", "the brown dog runs"],
    2: ["a man rides a bicycle in front of a café"],
    3: ["two red birds"],
    4: ["a cat"],
    5: ["a bus"],
}
PREDICTIONS = {
    1: "dogs run on grass",
    2: "a guy on a bike before a café",
    3: "two red birds",
    4: "",
    5: "x",
}


@needs_java
def test_meteor_is_the_toolkits_for_the_corpus_and_each_image():
    result = cutline.score(PREDICTIONS, REFERENCES, scoring=ScoreOptions(meteor=True))
    whole, each = Meteor().compute_score(
        REFERENCES, {it: [text] for it, text in PREDICTIONS.items()}
    )
    assert result.scores["meteor"] == pytest.approx(100 * whole)
    assert [it.scores["meteor"] / 100 for it in result.per_image] == pytest.approx(each)
    assert result.intervals["meteor"][0] < 100 * whole < result.intervals["meteor"][1]


@pytest.fixture
def java(tmp_path, monkeypatch):
    """Puts a Python script where Java would be."""
    if os.name != "posix":
        pytest.skip("needs a script that runs by its first line")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)

    def install(body, version="1.8.0_402"):
        answer = f"""if "-version" in sys.argv: sys.exit('openjdk version "{version}"')"""
        (path := tmp_path / "java").write_text(
            f"#!{sys.executable}\nimport json, sys, time\n{answer}\n{body}"
        )
        path.chmod(0o755)

    return install


def scored(**options):
    return cutline.score(PREDICTIONS, REFERENCES, scoring=ScoreOptions(**options))


@pytest.mark.parametrize("metric", ["meteor", "spice"])
def test_without_java_there_is_an_explanation_and_no_stand_in(java, metric):
    with pytest.raises(CutlineError, match="no `java` on the PATH"):
        scored(**{metric: True})
    assert metric not in scored().scores


@pytest.mark.parametrize("version", ["15", "17.0.15", "21-ea"])
def test_spice_refuses_a_java_without_javascript_before_any_work(java, version):
    java("", version)
    with pytest.raises(
        CutlineError, match=f"needs Java 8 to 14.* is Java {version[:2]}.*JAVA_HOME"
    ):
        scored(spice=True)


def test_spice_says_which_files_it_lacks(java, monkeypatch):
    java("")
    monkeypatch.setattr(spice, "_CORENLP_JARS", ("corenlp-that-is-absent.jar",))
    with pytest.raises(
        CutlineError, match=r"take corenlp-that-is-absent\.jar from https.* put them in"
    ):
        scored(spice=True)


@pytest.mark.parametrize("metric", ["meteor", "spice"])
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("time.sleep(600)", "stopped after 1 seconds"),
        (
            "sys.stderr.write('chatter\\n' * 10**5); sys.exit('java.lang.OutOfMemoryError')",
            "OutOfMemory",
        ),
        ("print('nonsense', flush=True)", "jar failed"),
    ],
    ids=["hangs", "crashes", "babbles"],
)
def test_a_jar_that_misbehaves_ends_in_an_error(java, monkeypatch, metric, body, said):
    java(body)
    monkeypatch.setattr(spice, "_CORENLP_JARS", ())
    with pytest.raises(CutlineError, match=said):
        scored(**{metric: True}, time_limit=1 if "sleep" in body else 60)


def test_spice_is_given_its_documented_input_and_its_output_is_read_by_id(
    java, monkeypatch, tmp_path
):
    java(f"""
given = json.load(open(sys.argv[sys.argv.index("-jar") + 2]))
json.dump(given, open({str(tmp_path / "seen.json")!r}, "w"))
scores = [0.5, 0.25, 1.0, None, 0.0]
results = [{{"image_id": it["image_id"], "scores": {{"All": {{"f": f, "pr": 0.1, "re": 0.2}}}}}}
           for it, f in zip(given, scores)]
json.dump(results[::-1], open(sys.argv[sys.argv.index("-out") + 1], "w"))
""")
    monkeypatch.setattr(spice, "_CORENLP_JARS", ())
    result = scored(spice=True)
    assert [it.scores["spice"] for it in result.per_image] == [50, 25, 100, 0, 0]
    assert result.scores["spice"] == 35
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen[0] == {"image_id": 0, "test": PREDICTIONS[1], "refs": REFERENCES[1]}
