"""Batched beam search and sampling over a step function. It drives torch and ONNX alike."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from cutline.errors import NotNumbersError
from cutline.search import NOT_NUMBERS, Hypothesis, Indices, Scores, State, Step
from cutline.search.plan import Plan
from cutline.search.rules import BEGINNING, BETWEEN_WORDS, ENDED, Spelled, Spelling, allowed
from cutline.search.whole_words import search_whole_words


def search(
    step: Step, state: State, spelling: Spelling, plan: Plan, names: Sequence[int] = ()
) -> list[list[Hypothesis]]:
    """Each image's captions: the best first, or samples in the order drawn. Beam 1 is greedy.

    An image's samples follow from the plan's seed and its number in `names`, not from its batch.
    """
    if plan.whole_words and spelling.has_long_words:
        return search_whole_words(step, state, spelling, plan)
    count = len(state.hypothesis[0])
    images = np.arange(count)
    randoms = [np.random.default_rng([plan.seed, name]) for name in names]
    symbols = np.full((count, 1, 1), spelling.start, np.int64)  # (B, N, steps so far)
    totals = np.zeros((count, 1), np.float32)
    nodes = np.full((count, 1), BEGINNING, np.int64)
    words = np.zeros((count, 1), np.int64)
    found: dict[int, list[Hypothesis]] = {}
    # Unless lengths are weighed, totals only fall, and nothing can overtake what has ended.
    awaited = plan.width if plan.length_penalty else plan.results

    while len(images):
        scores, _, state = step(state, np.ascontiguousarray(symbols[:, :, -1]))
        mask = allowed(Spelled(symbols[:, :, 1:], nodes, words), spelling, plan)
        scores = np.where(mask, scores, np.float32(-np.inf))
        scores[nodes == ENDED, spelling.end] = 0  # An ended hypothesis waits at no cost.
        continued = totals[:, :, None] + scores
        if plan.temperature is not None:
            own = [randoms[image] for image in images]
            parents, chosen = _drawn(scores / np.float32(plan.temperature), plan.width, own)
        elif plan.length_penalty:
            lengths = (symbols != spelling.end).sum(axis=2, keepdims=True)
            parents, chosen = _best(continued / lengths**plan.length_penalty, plan.width)
        else:
            parents, chosen = _best(continued, plan.width)

        rows = np.arange(len(images))[:, None]
        totals = continued[rows, parents, chosen]
        if not np.isfinite(totals[:, 0]).all():
            raise NotNumbersError(NOT_NUMBERS)
        symbols = np.concatenate([symbols[rows, parents], chosen[:, :, None]], axis=2)
        # A beam that is wider than the choices is filled up with impossible hypotheses.
        nodes = np.where(np.isfinite(totals), spelling.after(nodes[rows, parents], chosen), ENDED)
        words = words[rows, parents] + (nodes == BETWEEN_WORDS)

        done = (nodes[:, :awaited] == ENDED).all(axis=1)
        for row in np.flatnonzero(done):
            found[int(images[row])] = [
                Hypothesis(tuple(spelled[spelled != spelling.end].tolist()), float(total))
                for spelled, total in zip(symbols[row, :, 1:], totals[row], strict=True)
                if np.isfinite(total)
            ][: plan.results]
        live = np.flatnonzero(~done)
        state = State(
            tuple(part[live] for part in state.image) if done.any() else state.image,
            tuple(part[live[:, None], parents[live]] for part in state.hypothesis),
        )
        images, symbols, totals = images[live], symbols[live], totals[live]
        nodes, words = nodes[live], words[live]
    return [found[image] for image in range(count)]


def _best(ranks: Scores, width: int) -> tuple[Indices, Indices]:
    """The parents and symbols of each image's best continuations, best first."""
    images, _, symbols = ranks.shape
    flat = ranks.reshape(images, -1)
    width = min(width, flat.shape[1])
    rows = np.arange(images)[:, None]
    top = np.sort(np.argpartition(-flat, width - 1, axis=1)[:, :width], axis=1)
    top = top[rows, np.argsort(-flat[rows, top], axis=1, kind="stable")]
    return top // symbols, top % symbols


def _drawn(
    scores: Scores, width: int, randoms: Sequence[np.random.Generator]
) -> tuple[Indices, Indices]:
    """Each sample goes on from itself, or at first from the one start."""
    images, running, _ = scores.shape
    parents = np.tile(np.arange(width) % running, (images, 1))
    below = np.exp(scores - scores.max(axis=2, keepdims=True)).cumsum(axis=2, dtype=np.float64)
    points = np.stack([random.random((width, 1)) for random in randoms]) * below[:, :, -1:]
    return parents, (below <= points).sum(axis=2)


def ensemble(steps: Sequence[Step], states: Sequence[State]) -> tuple[Step, State]:
    if len(steps) == 1:
        return steps[0], states[0]
    sizes = [tuple(map(len, state)) for state in states]

    def step(state: State, symbols: Indices) -> tuple[Scores, None, State]:
        sides = [iter(side) for side in state]
        results = [
            member(State(*map(tuple, map(islice, sides, size))), symbols)
            for member, size in zip(steps, sizes, strict=True)
        ]
        summed = np.logaddexp.reduce([scores for scores, _, _ in results])
        return summed - np.float32(np.log(len(steps))), None, _joined([it[2] for it in results])

    return step, _joined(states)


def _joined(states: Sequence[State]) -> State:
    return State(*(tuple(chain(*side)) for side in zip(*states, strict=True)))
