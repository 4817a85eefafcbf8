"""Contestants take turns, so that a machine's moods touch them alike; ratios are within a round."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median

Contestant = Callable[[], float]
"""Does its work, and returns how many units that was."""


def rate(contestant: Contestant) -> float:
    began = time.perf_counter()
    units = contestant()
    return units / (time.perf_counter() - began)


def race(contestants: Mapping[str, Contestant], rounds: int, unit: str) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    for number in range(rounds):
        for name in list(contestants)[:: -1 if number % 2 else 1]:
            rates[name].append(rate(contestants[name]))
    for name, own in rates.items():
        show(f"  {name}, {unit}", own)
    return rates


def show_ratio(what: str, over: Sequence[float], under: Sequence[float]) -> None:
    show(what, [a / b for a, b in zip(over, under, strict=True)])


def show(what: str, values: Sequence[float]) -> None:
    print(f"{what}: {median(values):.2f} ({min(values):.2f} to {max(values):.2f})", flush=True)
