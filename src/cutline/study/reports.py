"""A study's reports, as a page, CSV, Markdown and LaTeX, from whatever results its folder holds."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cutline.errors import CutlineError, some_of
from cutline.files import write_whole
from cutline.report.pages import rendered
from cutline.report.plots import Point, curves, quality_against_size
from cutline.study.design import Study
from cutline.study.results import Results, entries_of, row_of
from cutline.tables import guard_cell

_METHOD = (
    "Brackets hold 95% intervals from resampling the test pictures, and p is from a paired test on "
    "them. Both also cover the luck of the seed, for a variant that has several."
)

Row = Mapping[str, Any]
Table = Sequence[Sequence[str]]

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
} | {sign: "\\" + sign for sign in "&%$#_{}"}  # fmt: skip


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


def for_people(rows: Sequence[Row]) -> list[list[str]]:
    def scored(name: str, sign: str = "") -> list[str]:
        pattern = f"{{:{sign}.1f}} ({{:{sign}.1f}} to {{:{sign}.1f}})"
        return shown(pattern, name, f"{name}_low", f"{name}_high")

    def shown(pattern: str, *keys: str) -> list[str]:
        return ["" if it[keys[0]] is None else pattern.format(*map(it.get, keys)) for it in rows]

    columns = {
        "variant": shown("{}", "variant"),
        "parameters": shown("{:,}", "parameters"),
        "BLEU-4": scored("bleu4"),
        "ROUGE-L": scored("rouge_l"),
        "CIDEr-D": scored("cider"),
        "by seed": shown("{:.1f} to {:.1f}", "cider_worst_seed", "cider_best_seed")
        * any(row["seeds"] > 1 for row in rows),
        "against": shown("{}", "baseline"),
        "CIDEr-D difference": scored("cider_difference", "+"),
        "p": shown("{:.3f}", "cider_p"),
        "words": shown("{:.1f}", "mean_length"),
        "novel": shown("{:.0f}%", "novel"),
        "minutes to train": shown("{:.1f}", "training_minutes"),
        "pictures a second": shown("{:.1f}", "pictures_a_second"),
    }
    kept = [[name, *cells] for name, cells in columns.items() if any(cells)]
    return [list(row) for row in zip(*kept, strict=True)]


def as_csv(rows: Sequence[Row]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, str):
            return guard_cell(value)
        return round(value, 4) if isinstance(value, float) else value

    lines = [rows[0].keys(), *(map(cell, row.values()) for row in rows)] if rows else []
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(lines)
    return text.getvalue()


def as_markdown(table: Table) -> str:
    header, *rest = ("| " + " | ".join(map(markdown_text, row)) + " |\n" for row in table)
    return "".join([header, "|---" * len(table[0]) + "|\n", *rest])


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def as_latex(table: Table, caption: str) -> str:
    """It needs the booktabs and graphicx packages."""

    def text(cell: str) -> str:
        return "".join(_LATEX.get(sign, sign) for sign in " ".join(cell.split()))

    header, *rest = (" & ".join(map(text, row)) + r" \\" for row in table)
    lines = [
        r"\begin{table*}", rf"\caption{{{text(caption)}}}", r"\resizebox{\textwidth}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}", r"\toprule", header, r"\midrule",
        *rest, r"\bottomrule", r"\end{tabular}}", r"\end{table*}",
    ]  # fmt: skip
    return "\n".join(lines) + "\n"
