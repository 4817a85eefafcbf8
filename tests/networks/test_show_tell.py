import numpy as np
import pytest
import torch

from cutline.networks.show_tell import ShowAttendTell, ShowTell
from cutline.recipe import DecoderSettings


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def by_the_paper(w, attends, features, embedding, symbols):
    def layer(name, x):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    pooled = features.mean(axis=0) if attends else embedding
    hidden, memory = layer("first_hidden", pooled), layer("first_memory", pooled)
    for symbol in symbols:
        inputs, alpha = w["embed.weight"][symbol], None
        if attends:
            energies = layer(
                "score", np.maximum(layer("key", features) + layer("query", hidden), 0)
            )
            alpha = np.exp(energies[:, 0]) / np.exp(energies).sum()
            context = sigmoid(layer("context_gate", hidden)) * (alpha[:, None] * features).sum(0)
            inputs = np.concatenate([inputs, context])
        i, g, f, o = np.split(layer("gates", np.concatenate([inputs, hidden])), 4)
        memory = sigmoid(f) * memory + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(memory)
        if "output.fit.weight" in w:
            logits = w["embed.weight"] @ layer("output.fit", hidden) + w["output.bias"]
        else:
            logits = layer("output", hidden)
        yield logits - np.log(np.exp(logits).sum()), alpha


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("kind", [ShowTell, ShowAttendTell])
@torch.no_grad()
def test_steps_follow_the_papers_equations(kind, shared):
    torch.manual_seed(0)
    settings = DecoderSettings(hidden=7, embedding=5, attention=8, share_embeddings=shared)
    network = kind(settings, 11, 6, 4).double().eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    features, embedding = torch.randn(1, 9, 6).double(), torch.randn(1, 4).double()
    weights, symbols = {key: it.numpy() for key, it in network.state_dict().items()}, [9, 2, 5]
    expected = by_the_paper(
        weights, kind is ShowAttendTell, features[0].numpy(), embedding[0].numpy(), symbols
    )
    state = network.start(features, embedding)
    for symbol, (scores, alpha) in zip(symbols, expected, strict=True):
        ours, attention, state = network.step(state, torch.tensor([[symbol]]))
        np.testing.assert_allclose(ours[0, 0], scores, atol=1e-9)
        if alpha is None:
            assert attention is None
        else:
            np.testing.assert_allclose(attention[0, 0, 0], alpha, atol=1e-9)
