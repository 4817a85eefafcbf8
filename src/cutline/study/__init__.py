"""`study`: many runs from one file, and one comparison. Its reports need no torch, and no data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cutline.arguments import checked
from cutline.collection import Shard
from cutline.errors import CutlineError, explained, missing_extra, require_training_extra
from cutline.events import Listener, ignore
from cutline.study.design import read_study
from cutline.study.reports import write_reports
from cutline.study.results import Results


@dataclass(frozen=True)
class StudyResult:
    rows: tuple[dict[str, Any], ...]
    """Those of `results.csv`."""
    markdown: str
    """That of `results.md`; or for a dry run, the plan."""
    failures: tuple[str, ...]


@checked
def run_study(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: Mapping[str, str | os.PathLike[str]] | None = None,
    settings: Mapping[str, object] | None = None,
    max_epochs: int | None = None,
    shard: str = "1/1",
    device: str = "auto",
    dry_run: bool = False,
    report_only: bool = False,
    on_event: Listener | None = None,
) -> StudyResult:
    """Do whatever of a study's work `out` doesn't hold yet, and write its reports there.

    `data` says where the file's corpora are, by their names. `settings` change every variant.
    """
    if dry_run and report_only:
        raise CutlineError("--dry-run writes nothing, so it doesn't go with --report-only")
    if not find_spec("matplotlib"):
        raise missing_extra("train", "a study")
    study, part = read_study(Path(file), data or {}, settings or {}, max_epochs), Shard.parse(shard)
    failures: list[str] = []
    try:
        results = Results(Path(out))
        if not report_only:
            require_training_extra("a study")
            from cutline.study.runner import Runner

            runner = Runner(study, results, part, device, on_event or ignore)
            if dry_run:
                return StudyResult((), runner.plan() + "\n", ())
            failures = runner.run()
        rows, markdown = write_reports(study, results, must_have_some=report_only)
    except OSError as error:
        raise CutlineError(explained(error, out)) from error
    return StudyResult(tuple(rows), markdown, tuple(failures))
