import json
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from real_data import DATA, needs_real_data
from toolkit import toolkit_scores

import cutline
from cutline import ScoreOptions
from cutline.metrics.references import References
from cutline.metrics.statistics import Statistics, compare, image_scores, intervals, luck_of_seeds

WORDS = ["a", "dog", "cat", "on", "red", "1\xa01/2"]
reference = st.lists(st.sampled_from(WORDS), min_size=1, max_size=12).map(" ".join)
prediction = st.lists(st.sampled_from([*WORDS, "new", "unseen"]), max_size=12).map(" ".join)
images = st.lists(
    st.tuples(prediction, st.lists(reference, min_size=1, max_size=4)), min_size=1, max_size=6
)


def sample(count, quality, seed):
    """References, and predictions that copy each word of one of them with this probability."""
    words, fixed, rng = [f"w{n}" for n in range(60)], random.Random(count), random.Random(seed)
    references = {n: [" ".join(fixed.choices(words, k=8)) for _ in range(2)] for n in range(count)}
    predictions = {
        n: " ".join(it if rng.random() < quality else "x" for it in own[0].split())
        for n, own in references.items()
    }
    return predictions, references


@settings(max_examples=200)
@given(images)
def test_every_score_of_the_corpus_and_of_each_image_is_the_toolkits(pairs):
    predictions, references = (dict(enumerate(side)) for side in zip(*pairs, strict=True))
    result = cutline.score(predictions, references)
    for name, (whole, each) in toolkit_scores(predictions, references).items():
        assert result.scores[name] == pytest.approx(whole, abs=1e-9)
        assert [it.scores[name] for it in result.per_image] == pytest.approx(each, abs=1e-9)


def test_an_empty_reference_counts_as_in_the_toolkit():
    predictions, references = {1: "a dog", 2: "a cat"}, {1: ["a dog runs", ""], 2: ["a red cat"]}
    result = cutline.score(predictions, references)
    expected = {name: whole for name, (whole, _) in toolkit_scores(predictions, references).items()}
    assert result.scores == pytest.approx(expected)
    assert "empty reference" in result.warnings[-1]


@pytest.mark.parametrize("predicted", ["caf\u00e9", "cafe\u0301"])
@pytest.mark.parametrize("reference", ["caf\u00e9", "cafe\u0301"])
def test_an_accent_matches_however_it_is_stored(tmp_path, predicted, reference):
    (tmp_path / "a.csv").write_text(f"file_name,text\na.jpg,a {reference}\n", encoding="utf-8")
    for references in (tmp_path / "a.csv", {"a.jpg": [f"a {reference}"]}):
        result = cutline.score({"a.jpg": f"a {predicted}"}, references)
        assert result.scores["rouge_l"] == pytest.approx(100)


def test_prepared_references_score_any_captions_of_any_images_again_and_again():
    predictions, references = sample(20, 0.7, seed=0)
    others, _ = sample(20, 0.4, seed=1)
    prepared = References(list(references.values()))
    first, second = (toolkit_scores(it, references) for it in (predictions, others))
    for _ in range(2):
        scores = image_scores(prepared.measure([predictions[7], others[7], others[2]], [7, 7, 2]))
        for name, values in scores.items():
            assert values == pytest.approx(
                [first[name][1][7], second[name][1][7], second[name][1][2]]
            )


def test_cider_of_one_image_is_zero_unless_a_larger_set_gives_the_weights():
    predictions, references = sample(120, 0.7, seed=0)
    one = ({3: predictions[3]}, {3: references[3]})
    alone = cutline.score(*one)
    assert (alone.scores["cider"], alone.intervals) == (0, {})
    assert "one image is always 0" in alone.warnings[0]
    assert "--frequencies" in alone.warnings[0]

    helped = cutline.score(*one, scoring=ScoreOptions(frequencies=references))
    assert helped.scores["cider"] == pytest.approx(
        toolkit_scores(predictions, references)["cider"][1][3]
    )
    assert helped.warnings == ()
    assert "|df:120/240/" in helped.signature


def test_the_interval_of_a_mean_is_the_normal_one_and_repeats():
    result = cutline.score(*sample(400, 0.6, seed=0))
    for name in ("cider", "rouge_l"):
        margin = 1.96 * np.std([it.scores[name] for it in result.per_image]) / math.sqrt(400)
        expected = (result.scores[name] - margin, result.scores[name] + margin)
        assert result.intervals[name] == pytest.approx(expected, abs=0.15 * margin)
    assert all(low < result.scores[name] < high for name, (low, high) in result.intervals.items())
    assert cutline.score(*sample(400, 0.6, seed=0)).intervals == result.intervals


def test_the_paired_test_gives_the_exact_sign_tests_p_value():
    references = dict.fromkeys(range(12), "a dog")
    ours, theirs = (
        {n: "a dog" if (n < 9) == wins else "x y" for n in range(12)} for wins in (True, False)
    )
    compared = cutline.score(ours, references, baseline=theirs).comparison["rouge_l"]
    assert (compared.baseline, compared.difference) == pytest.approx((25, 50))
    assert compared.p_value == pytest.approx(
        2 * sum(math.comb(12, k) for k in range(9, 13)) / 2**12, abs=0.035
    )


def test_the_paired_test_sees_a_gain_that_separate_intervals_hide_and_none_in_a_copy():
    baseline, references = sample(200, 0.6, seed=0)
    better = baseline | {n: references[n][0] for n in range(8)}
    result = cutline.score(better, references, baseline=baseline)
    assert result.intervals["bleu1"][0] < cutline.score(baseline, references).intervals["bleu1"][1]
    assert result.comparison["bleu1"].p_value < 0.05
    assert result.comparison["bleu1"].interval[0] > 0
    same = cutline.score(baseline, references, baseline=baseline).comparison.values()
    assert {(it.difference, it.interval, it.p_value) for it in same} == {(0, (0, 0), 1)}


def test_length_variety_and_novelty():
    predictions = {1: "A dog.", 2: "a dog", 3: "a red cat", 4: "a cat runs on"}
    references = dict.fromkeys(predictions, "a dog")
    result = cutline.score(
        predictions, references, scoring=ScoreOptions(training=[{9: "A red cat!"}])
    )
    assert result.captions == {"mean_length": 2.75, "vocabulary": 6, "distinct": 75, "novel": 75}
    assert cutline.score(predictions, references).captions["novel"] is None


def test_the_signature_follows_the_references_tokens_alone():
    def signature(references):
        return cutline.score(dict.fromkeys(references, "a"), references).signature

    plain = signature({1: ["a dog", "a pup"], 2: ["a cat"]})
    assert plain.startswith(f"cutline:{cutline.__version__}|tok:ptb|refs:2/3/")
    assert signature({"b.jpg": "A cat.", "a.jpg": ["a pup", "a dog"]}) == plain
    assert signature({1: ["a dog"], 2: ["a pup", "a cat"]}) != plain


@needs_real_data
def test_the_published_comics_scores_are_reproduced_without_java(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    folder = DATA / "coco-scores"
    result = json.loads(
        run("score", folder / "predictions.json", folder / "references.json", "--json").out
    )
    scores = [result["scores"][name] for name in ("bleu4", "rouge_l", "cider")]
    assert (result["images"], scores) == (
        5000,
        pytest.approx([30.7622, 52.9961, 94.3826], abs=1e-4),
    )


@pytest.mark.parametrize(
    ("variants", "error", "quantile"),
    [
        ([[10, 12, 14]], 2 / 3**0.5, 4.303),
        ([[10, 12, 14], [3, 5, 7]], (8 / 3) ** 0.5, 2.776),
        ([[10, 12, 14], [5]], 2 / 3**0.5, 4.303),
    ],
)
def test_where_pictures_agree_an_interval_over_seeds_is_students(variants, error, quantile):
    """The quantiles are from a table of t, for 2 and 4 degrees of freedom."""
    alike = [Statistics.mean_of("it", np.full(50, 0.12))]
    luck = luck_of_seeds(*([{"it": it} for it in seeds] for seeds in variants))
    for low, high in (intervals(alike, luck)["it"], compare(alike, alike, luck)["it"].interval):
        assert (high - low) / 2 == pytest.approx(quantile * error, rel=0.15)
    assert intervals(alike, luck_of_seeds([{"it": 12}]))["it"] == pytest.approx((12, 12))
