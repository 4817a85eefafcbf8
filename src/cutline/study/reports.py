"""A study's reports, from whatever results its folder holds."""

from typing import Any

from cutline.errors import CutlineError, some_of
from cutline.report.pages import rendered
from cutline.report.plots import Point, curves, quality_against_size
from cutline.storage import write_whole
from cutline.study.comparing import entries_of, row_of
from cutline.study.design import Study
from cutline.study.results import Results
from cutline.study.tables import as_csv, as_latex, as_markdown, for_people, markdown_text

_METHOD = (
    "Brackets hold 95% intervals from resampling the test pictures, and p is from a paired test on "
    "them. Neither covers the luck of a training's seed."
)


def write_reports(
    study: Study, results: Results, must_have_some: bool
) -> tuple[list[dict[str, Any]], str]:
    """The rows, and the Markdown."""
    if not (entries := entries_of(study, results)):
        if must_have_some:
            raise CutlineError(
                f"{results.folder}: holds no result of this study with these settings"
            )
        return [], ""
    rows = [
        row_of(entry, entries.get((study.baselines[variant], corpus)))
        for (variant, corpus), entry in entries.items()
    ]
    notes, tables, plots = [_METHOD], {}, {}
    if lacking := list(dict.fromkeys(it.variant for it in study.trials if not results.read(it))):
        notes.append(f"Results are still missing for: {some_of(lacking, 20)}.")
    for corpus in dict.fromkeys(row["corpus"] for row in rows):
        own, tested = (
            [it for it in rows if it["corpus"] == corpus],
            f"{corpus}, {study.trials[0].split}",
        )
        tables[f"On {tested}"] = for_people(own)
        plots[f"Quality against size on {tested}"] = quality_against_size(
            [
                Point(
                    it["variant"],
                    it["parameters"],
                    it["cider"],
                    (it["cider_low"], it["cider_high"]),
                )
                for it in own
            ]
        )
    lines: dict[str, list[tuple[float, float]]] = {}
    for entry in entries.values():
        if entry.curve and entry.curve not in lines.values():
            lines.setdefault(entry.variant, entry.curve)
    if lines:
        plots["Learning curves"] = curves(lines, "epoch", "validation CIDEr-D")

    sections = [f"## {markdown_text(name)}\n\n{as_markdown(it)}" for name, it in tables.items()]
    paragraphs = [f"{markdown_text(note)}\n" for note in notes]
    markdown = "\n".join([f"# {markdown_text(study.title)}\n", *paragraphs, *sections])
    for name, content in {
        "results.csv": as_csv(rows),
        "results.md": markdown,
        "results.tex": "\n".join(
            as_latex(it, f"{study.title}. {name}.") for name, it in tables.items()
        ),
        "report.html": rendered(
            "study", title=study.title, notes=notes, tables=tables, plots=plots
        ),
        "quality.svg": next(iter(plots.values())),
    }.items():
        write_whole(results.folder / name, content)
    return rows, markdown
