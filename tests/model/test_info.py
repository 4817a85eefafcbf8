import json
from pkgutil import resolve_name

import pytest
import torch

import cutline
from cutline.model.decoders import DECODERS
from cutline.model.encoder_files import encoder_size
from cutline.recipe import built_in_recipes, load_recipe


def counts(recipe, words, settings):
    """By `info`'s formula, and of the network itself."""
    facts = cutline.info(recipe=recipe, words=words, settings=settings)
    decoder = load_recipe(recipe).updated(settings).decoder
    _, channels, embedding = encoder_size(load_recipe(recipe).encoder)
    with torch.device("meta"):
        network = resolve_name(DECODERS[decoder.kind].network)(
            decoder, facts["symbols"], channels, load_recipe(recipe).width_read(embedding)
        )
    return facts["decoder_parameters"], network._counted_parameters()


# From the authors' published checkpoints, with GoogLeNet's widths and 9,962 words.
@pytest.mark.parametrize("heads", [1, 8])
@pytest.mark.parametrize(
    ("recipe", "settings", "count"),
    [
        ("comic-baseline", {}, 12_153_579),
        ("comic-word", {}, 12_153_579),
        ("comic-radix", {"text.base": 64}, 4_543_555),
        ("comic-radix", {}, 4_592_771),
        ("comic-word-none", {}, 9_847_659),
        ("comic-word-untied", {}, 9_618_283),
        ("comic-word-tied", {}, 9_192_299),
        ("comic-radix-none", {}, 4_174_595),
        ("comic-radix-untied", {}, 3_945_219),
        ("comic-radix-tied", {}, 3_519_235),
        ("comic-baseline-slim", {}, 3_919_499),
        ("comic-128", {}, 3_937_411),
        ("comic-256", {}, 4_035_843),
        ("comic-baseline-v2", {}, 12_743_403),
        ("comic-256-v2", {}, 4_297_987),
        ("comic-256-v2", {"decoder.start": "hidden"}, 4_035_843),
    ],
)
def test_the_network_and_info_have_the_papers_parameter_count(recipe, settings, count, heads):
    assert counts(recipe, 9962, settings | {"decoder.heads": heads}) == (count, count)


@pytest.mark.parametrize(
    ("recipe", "settings", "words", "millions"),
    [
        ("comic-character", {}, 40, 4.5),
        ("comic-baseline-instapic", {}, 25_598, 24.2),  # The paper misprints it as 24.0.
        ("comic-baseline-slim-instapic", {}, 25_598, 4.2),
        ("comic-256-instapic", {"text.base": 160}, 25_598, 4.0),
        ("comic-256-instapic", {}, 25_598, 4.0),
    ],
)
def test_the_counts_that_the_paper_gives_only_in_millions(recipe, settings, words, millions):
    assert {round(it / 1e6, 1) for it in counts(recipe, words, settings)} == {millions}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("recipe", built_in_recipes())
def test_info_counts_every_recipes_network(recipe, shared):
    by_formula, built = counts(recipe, 2629, {"decoder.share_embeddings": shared})
    assert by_formula == built


def test_info_fetches_nothing(run, monkeypatch):
    monkeypatch.delattr("cutline.model.encoder_files.EncoderSource.fetch")
    facts = json.loads(run("info", "--recipe", "comic-256", "--words", 9962, "--json").out)
    assert (facts["decoder_parameters"], facts["symbols"]) == (4_035_843, 258)
