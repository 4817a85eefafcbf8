"""`train --report`"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cutline.corpus.model import Example
from cutline.metrics.names import LABELS
from cutline.report.pages import write_page
from cutline.report.plots import curves
from cutline.runtime.folder import ModelFolder


def write_run_report(
    path: Path, folder: Path, log: Sequence[Mapping[str, Any]], followed: Sequence[Example]
) -> None:
    model = ModelFolder.open(folder)
    losses: dict[str, list[tuple[float, float]]] = {}
    # An epoch's mean lags its updates, and would be a spike among them. A short stage has no other.
    with_updates = {it["stage"] for it in log if it["event"] == "update"}
    for event in log:
        if event["event"] == ("update" if event["stage"] in with_updates else "epoch"):
            losses.setdefault(event["stage"], []).append((event["updates"], event["loss"]))
    plots = {}
    if rewarded := losses.pop("self_critical", None):
        plots["Reward"] = curves({"": [(at, -loss) for at, loss in rewarded]}, "updates", "reward")
    if losses:
        plots = {"Loss": curves(losses, "updates", "training loss")} | plots
    if scored := [event for event in log if "cider" in event]:
        lines = {
            LABELS[it]: [(own["epoch"], own[it]) for own in scored] for it in ("cider", "bleu4")
        }
        plots["Validation"] = curves(lines, "epoch", "score")
    said = [event for event in log if len(event.get("captions", ())) == len(followed) > 0]
    write_page(
        path, "run", title=f"The run {model.name}", manifest=model.manifest, plots=plots,
        followed=followed if said else (), said=said,
    )  # fmt: skip
