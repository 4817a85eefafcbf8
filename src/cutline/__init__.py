"""Compact image captioning. The names here are the public interface; all else may change."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cutline._version import VERSION as __version__
from cutline.errors import CutlineError, ImageError

if TYPE_CHECKING:
    from cutline.evaluation import Evaluation, evaluate
    from cutline.events import Notice, Progress
    from cutline.explanation import Explanation, explain
    from cutline.export import ExportResult, export_model
    from cutline.inference.captioner import Captioner, caption
    from cutline.inference.engine import Caption
    from cutline.inspection import inspect
    from cutline.metrics.scorer import Scores
    from cutline.model.info import info
    from cutline.naming import add_names
    from cutline.options import ReadOptions, ScoreOptions, SearchOptions
    from cutline.scoring import score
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
    "add_names",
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
    "evaluation": ("Evaluation", "evaluate"),
    "events": ("Notice", "Progress"),
    "explanation": ("Explanation", "explain"),
    "export": ("ExportResult", "export_model"),
    "inference.captioner": ("Captioner", "caption"),
    "inference.engine": ("Caption",),
    "inspection": ("inspect",),
    "metrics.scorer": ("Scores",),
    "model.info": ("info",),
    "naming": ("add_names",),
    "options": ("ReadOptions", "ScoreOptions", "SearchOptions"),
    "scoring": ("score",),
    "study": ("StudyResult", "run_study"),
    "training": ("TrainResult", "train"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"cutline.{home}"), name)
    raise AttributeError(f"module 'cutline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
