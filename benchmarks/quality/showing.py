"""Figures with their 95% intervals."""

from collections.abc import Sequence

import numpy as np

import cutline


def show_scores(what: str, result: cutline.Scores) -> None:
    shown = []
    for name in ("bleu4", "rouge_l", "cider"):
        low, high = result.intervals[name]
        shown.append(f"{name} {result.scores[name]:.1f} ({low:.1f} to {high:.1f})")
    print(f"{what}, {result.images} pictures: {', '.join(shown)}", flush=True)
    for name, gap in result.comparison.items():
        if name in ("bleu4", "cider"):
            low, high = gap.interval
            print(
                f"  {name} {gap.difference:+.1f} ({low:+.1f} to {high:+.1f}), p {gap.p_value:.3f}"
            )


def show_mean(what: str, values: Sequence[float], times: float = 1) -> None:
    means = np.random.default_rng(0).choice(values, (2000, len(values))).mean(axis=1) * times
    low, high = np.percentile(means, [2.5, 97.5])
    print(f"{what}: {np.mean(values) * times:.2f} ({low:.2f} to {high:.2f}), of {len(values):,}")
