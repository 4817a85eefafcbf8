"""A study's rows as CSV, Markdown and LaTeX. In each, a variant's name stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cutline.tables import guard_cell

Row = Mapping[str, Any]
Table = Sequence[Sequence[str]]

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
} | {sign: "\\" + sign for sign in "&%$#_{}"}  # fmt: skip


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
