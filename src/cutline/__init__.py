"""Compact image captioning. The names here are the public interface; all else may change."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cutline._version import VERSION as __version__
from cutline.errors import CutlineError, ImageError

if TYPE_CHECKING:
    from cutline.corpus.layout import ReadOptions
    from cutline.evaluation import Evaluation, evaluate
    from cutline.events import Notice, Progress
    from cutline.metrics.options import ScoreOptions
    from cutline.metrics.results import Scores
    from cutline.metrics.scoring import score
    from cutline.report.explaining import Explanation, explain
    from cutline.report.inspection import inspect
    from cutline.runtime.captioner import Captioner, caption
    from cutline.runtime.description import info
    from cutline.runtime.engine import Caption
    from cutline.search.options import SearchOptions
    from cutline.shipping import ExportResult, export_model
    from cutline.study import StudyResult, run_study
    from cutline.training import TrainResult, train

# ONNX Runtime's official builds report to Microsoft unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Caption",
    "Captioner",
    "CutlineError",
    "Evaluation",
    "Explanation",
    "ExportResult",
    "ImageError",
    "Notice",
    "Progress",
    "ReadOptions",
    "ScoreOptions",
    "Scores",
    "SearchOptions",
    "StudyResult",
    "TrainResult",
    "__version__",
    "caption",
    "evaluate",
    "explain",
    "export_model",
    "info",
    "inspect",
    "run_study",
    "score",
    "train",
]

# Loaded on first use, so that `--help` and `score` don't wait for ONNX Runtime.
_HOMES = {
    "report.inspection": ("inspect",),
    "corpus.layout": ("ReadOptions",),
    "events": ("Notice", "Progress"),
    "metrics.results": ("Scores",),
    "metrics.options": ("ScoreOptions",),
    "metrics.scoring": ("score",),
    "runtime.captioner": ("Captioner", "caption"),
    "runtime.engine": ("Caption",),
    "search.options": ("SearchOptions",),
    "runtime.description": ("info",),
    "evaluation": ("Evaluation", "evaluate"),
    "report.explaining": ("Explanation", "explain"),
    "study": ("StudyResult", "run_study"),
    "shipping": ("ExportResult", "export_model"),
    "training": ("TrainResult", "train"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"cutline.{home}"), name)
    raise AttributeError(f"module 'cutline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
