"""Each objective's packed, split pass against its definition, taken one step at a time."""

from collections import Counter
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from guessing import POINTED, found_leaning_to
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from vocabularies import exact_vocabulary_of, vocabulary_of

from cutline.corpus.examples import Example
from cutline.model.decoders import DECODERS
from cutline.networks.decoder import Decoder, search_with
from cutline.recipe import DecoderSettings, Recipe, TrainSettings
from cutline.search import Hypothesis
from cutline.search.plan import Plan
from cutline.search.rules import Spelling
from cutline.text.exact import split_exactly
from cutline.training.data import Keyed, Sample
from cutline.training.hardware import Hardware
from cutline.training.likelihood import Likelihood, Part
from cutline.training.self_critical import SelfCritical

CPU = Hardware(torch.device("cpu"), "float32")


def small(symbols, kind="comic", **others):
    torch.manual_seed(0)
    sizes = {"hidden": 7, "embedding": 5, "attention": 12, "heads": 3, "dropout": 0.0}
    network = resolve_name(DECODERS[kind].network)(
        DecoderSettings(**sizes, **others), symbols, 6, 4
    ).double()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return network, torch.randn(3, 9, 6).double(), torch.randn(3, 4).double()


def stepped(network, features, embedding, caption):
    """The caption's surprise, and its attention summed over time."""
    state, surprise, attended = network.start(features[None], embedding[None]), 0, 0
    for at, symbol in enumerate(caption[:-1]):
        scores, attention, state = network.step(state, torch.tensor([[symbol]]))
        surprise = surprise - scores[0, 0, caption[at + 1]]
        attended = None if attention is None else attended + attention
    return surprise, attended


def in_two_parts(objective, batch, features, embedding):
    parts = [Part(batch[it], features[it], embedding[it], batch, 5) for it in np.s_[:2, 2:]]
    return [sum(it) for it in zip(*map(objective, parts), strict=True)]


def assert_same_gradients(network, ours, theirs):
    gradients = [torch.autograd.grad(it, list(network.parameters())) for it in (ours, theirs)]
    assert max(float(it.abs().max()) for it in gradients[1]) > 5e-4
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("general_pass", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"projection": "untied", "start": "first_input", "share_embeddings": True},
        {"kind": "show-tell"},
        {"kind": "show-attend-tell"},
    ],
)
def test_the_likelihood_is_equation_11(settings, general_pass):
    network, features, embedding = small(11, **settings)
    if general_pass:
        network.forward = Decoder.forward.__get__(network)
    captions = [[[9, 1, 10], [9, 3, 4, 5, 10]], [[9, 2, 2, 10]], [[9, 7, 7, 7, 7, 10]]]
    objective = Likelihood(network, TrainSettings(attention_penalty=0.7), CPU)
    loss, reported = in_two_parts(
        objective, [Sample(b"", it) for it in captions], features, embedding
    )

    each = [stepped(network, features[n], embedding[n], it) for n in range(3) for it in captions[n]]
    plain = sum(surprise for surprise, _ in each) / (2 + 4 + 3 + 5)
    plain = plain + 0.7 * sum(((1 - it) ** 2).mean() for _, it in each if it is not None) / 4
    assert reported.item() == pytest.approx(plain.item())
    assert_same_gradients(network, loss, plain)


@pytest.mark.parametrize("method", ["beam", "beam-mean", "sample"])
def test_the_self_critical_gradient_weighs_captions_by_the_toolkits_scores(method):
    references = [["a dog", "a red dog runs"], ["a cat", "red cat"], ["dog runs", "a cat runs"]]
    counts = Counter(" ".join(text for own in references for text in own).split())
    spelling = Spelling(words := vocabulary_of(counts, "variable-radix", 3))
    network, features, embedding = small(words.symbols)
    keys = [b"%032x" % (n << 68) for n in range(3)]
    pictures = [
        Keyed(
            key,
            Example(id=n, name=str(n), captions=tuple(own), picture=None, split="train", where=""),
        )
        for n, (key, own) in enumerate(zip(keys, references, strict=True))
    ]
    settings = {"method": method, "hypotheses": 4, "cider_weight": 0.5, "bleu_weight": 2.0}
    recipe = Recipe().updated({f"self_critical.{k}": it for k, it in settings.items()})
    objective = SelfCritical(network, pictures, spelling, recipe, CPU)
    loss, reported = in_two_parts(objective, [Sample(it, []) for it in keys], features, embedding)

    def rewards(found):
        """(hypotheses, images)"""
        theirs = {n: [f"{it} <end>" for it in own] for n, own in enumerate(references)}
        for row in zip(*found, strict=True):
            ours = {n: [f"{words.decode(it.symbols)} <end>"] for n, it in enumerate(row)}
            bleu = Bleu(4).compute_score(theirs, ours, verbose=0)[1][3]
            yield 0.5 * Cider().compute_score(theirs, ours)[1] + 2 * np.array(bleu)

    plan = Plan(4, 20, results=4, temperature=1.0 if method == "sample" else None, seed=5)
    found = search_with(network, features, embedding, spelling, plan, range(3))
    won = np.array(list(rewards(found)))
    (greedy,) = rewards(search_with(network, features, embedding, spelling, Plan(1, 20)))
    plain = 0
    for image, own in enumerate(found):
        for n, it in enumerate(own):
            others = np.delete(won[:, image], [n] if method == "sample" else [])
            baseline = greedy[image] if method == "beam" else others.mean()
            caption = [words.start, *it.symbols, words.end]
            surprise, _ = stepped(network, features[image], embedding[image], caption)
            plain = plain + (won[n, image] - baseline) * surprise / won.size
    assert -reported == pytest.approx(won.mean())
    assert_same_gradients(network, loss, plain)


def test_the_reward_reads_a_pointer_as_captioning_does(monkeypatch):
    chosen, caption, said = POINTED[0]
    words = exact_vocabulary_of([caption], base=64)
    network, features, embedding = small(words.symbols)
    keys = [b"%032x" % (n << 68) for n in range(3)]
    pictures = [
        Keyed(key, Example(id=0, name="", captions=(own,), picture=None, split="train", where=""))
        for key, own in zip(keys, [said, "One thing.", "Another."], strict=True)
    ]
    batch, findings = [Sample(keys[0], [[words.start, words.end]])], [found_leaning_to(chosen)]

    def reward_for(text):
        found = [[Hypothesis(tuple(words.encode(split_exactly(text))), 0.0)]]
        monkeypatch.setattr("cutline.training.self_critical.search_with", lambda *_: found)
        objective = SelfCritical(network, pictures, Spelling(words), Recipe(), CPU)
        return -objective(Part(batch, features[:1], embedding[:1], batch, 5, findings))[1]

    assert reward_for(caption) == reward_for(said) > reward_for(said.replace(" a ", " "))
