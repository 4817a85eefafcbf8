import numpy as np
import pytest
import torch

from cutline.networks.comic import Comic
from cutline.networks.layers import GridPool
from cutline.recipe import DecoderSettings


def small(projection, start="hidden"):
    torch.manual_seed(0)
    settings = DecoderSettings(
        hidden=7, embedding=5, attention=12, heads=3, projection=projection, start=start
    )
    network = Comic(settings, 11, 6, 4).double().eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter)
    return network


def by_the_paper(weights, projection, start, features, embedding, symbols):
    def norm(x, name):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weights[f"{name}.weight"] + weights[
            f"{name}.bias"
        ]

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    keys = features @ weights["attention.key.weight"].T
    values = {"tied": keys, "none": features}.get(projection)
    values = features @ weights["attention.value.weight"].T if values is None else values

    def cell(memory, *inputs):
        summed = weights["gates.weight"] @ np.concatenate(inputs) + weights["gates.bias"]
        i, j, f, o = np.split(summed, 4)
        memory = sigmoid(f + 1) * memory + sigmoid(i) * np.tanh(j)
        return sigmoid(o) * np.tanh(memory), memory

    if start == "hidden":
        hidden, memory = (
            weights["image.weight"] @ np.tanh(norm(embedding, "image_norm")),
            np.zeros(7),
        )
    else:
        hidden, memory = cell(np.zeros(7), weights["image.weight"] @ embedding, np.zeros(7))
    context = np.zeros(values.shape[1])
    for symbol in symbols:
        hidden, memory = cell(memory, weights["embed.weight"][symbol], context, hidden)
        query = weights["attention.query.weight"] @ hidden
        mlp = [
            np.tanh(norm(key + query, "attention.norm")) * weights["attention.score"]
            for key in keys
        ]
        alpha = np.exp(np.reshape(mlp, (9, 3, 4)).sum(axis=2).T / weights["attention.temperature"])
        alpha /= alpha.sum(axis=1, keepdims=True)
        context = np.concatenate(
            [a @ own for a, own in zip(alpha, np.split(values, 3, axis=1), strict=True)]
        )
        logits = weights["output.weight"] @ hidden + weights["output.bias"]
        yield logits - np.log(np.exp(logits).sum()), alpha


@pytest.mark.parametrize("projection", ["none", "untied", "tied"])
@pytest.mark.parametrize("start", ["hidden", "first_input"])
def test_steps_follow_the_papers_equations(projection, start):
    network = small(projection, start)
    features, embedding = torch.randn(1, 9, 6).double(), torch.randn(1, 4).double()
    weights = {key: it.numpy() for key, it in network.state_dict().items()}
    symbols = [9, 2, 5]
    expected = by_the_paper(
        weights, projection, start, features[0].numpy(), embedding[0].numpy(), symbols
    )
    with torch.no_grad():
        state = network.start(features, embedding)
        for symbol, (scores, alpha) in zip(symbols, expected, strict=True):
            ours, attention, state = network.step(state, torch.tensor([[symbol]]))
            np.testing.assert_allclose(ours[0, 0], scores, atol=1e-9)
            np.testing.assert_allclose(attention[0, 0], alpha, atol=1e-9)


@pytest.mark.parametrize(("source", "target"), [(16, 8), (8, 4), (8, 6), (8, 5), (8, 1)])
def test_a_pooled_cell_is_the_mean_of_the_area_that_it_covers(source, target):
    grid = torch.randn(2, 3, source, source)
    fine = grid.repeat_interleave(target, 2).repeat_interleave(target, 3)
    expected = torch.nn.functional.avg_pool2d(fine, source).flatten(2).mT
    torch.testing.assert_close(GridPool(source, target)(grid.flatten(2).mT), expected)
