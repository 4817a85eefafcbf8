"""How the commands show their results."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutline.cli.console import say, warn
from cutline.errors import printable, some_of
from cutline.metrics import LABELS

if TYPE_CHECKING:
    from cutline.jobs import Request, Tally
    from cutline.metrics.scorer import ImageScore, Scores

_LEAST_GROUNDED = 5


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]], align: str = "") -> None:
    """`align` has a `<` or `>` for each column; those beyond it go left."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = align.ljust(len(widths), "<")
    for row in cells:
        padded = (
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=False)
        )
        print("  ".join(padded).rstrip())


def counted(number: int | None) -> str:
    return "uncounted" if number is None else f"{number:,}"


def show_tally(tally: "Tally", request: "Request") -> None:
    """Not where the rows that were printed say it all."""
    least = request.min_confidence or 0
    added = " and ".join(name for name in ("prefix", "suffix") if getattr(request, name))
    counts = {
        "would be captioned": tally.listed,
        "captioned": tally.captioned,
        "given only keywords, having text already": tally.keywords_only,
        "RAW files share their JPEG's caption": tally.twins,
        f"{'would be ' if request.dry_run else ''}given the {added}": tally.prefixed,
        "done by an earlier run": tally.continued,
        "kept from an earlier run, being out of reach": tally.out_of_reach,
        "left alone, having text already": tally.kept,
        "reviewed, so left as they were": tally.reviewed,
        "left uncaptioned, sharing a sidecar": tally.sharing,
        f"left uncaptioned, being under --min-confidence {least:g}": tally.unsure,
        "skipped as masks": tally.masks,
        "skipped as not pictures": tally.other_files,
        "failed": tally.failed,
    }
    is_news = tally.done and (tally.failed or not request.gives_rows_back)
    if is_news or tally.masks or tally.other_files or tally.unsure or tally.twins:
        say("; ".join(f"{count:,} {what}" for what, count in counts.items() if count))


def show_scores(
    result: "Scores", as_json: bool, best: int, worst: int, per_image: Path | None
) -> None:
    for warning in result.warnings:
        warn(warning)
    usual = "cider" if "cider" in result.scores else "siglip2"
    ranked = sorted(result.per_image, key=lambda image: -image.scores[usual])
    extremes = {"best": ranked[:best], "worst": ranked[::-1][:worst]}
    if "siglip2" in result.scores and not (worst and usual == "siglip2"):
        by_fit = sorted(result.per_image, key=lambda image: image.scores["siglip2"])
        extremes["least_grounded"] = by_fit[: worst or _LEAST_GROUNDED]
    if as_json:
        listed = {name: list(map(asdict, images)) for name, images in extremes.items() if images}
        print_json(result.to_dict() | listed)
    else:
        _print_summary(result)
        for name, images in extremes.items():
            _print_images(name, images, "siglip2" if name == "least_grounded" else usual)
    if per_image is not None:
        from cutline.writers.output import write_output

        write_output(per_image, (json.dumps(asdict(image)) + "\n" for image in result.per_image))


def _print_summary(result: "Scores") -> None:
    rows = [["", "score", "95% interval"]]
    if result.comparison:
        rows[0] += ["baseline", "difference", "95% interval", "p"]
    for name, value in result.scores.items():
        interval = result.intervals.get(name)
        row = [
            LABELS[name],
            f"{value:.2f}",
            "{:.2f} to {:.2f}".format(*interval) if interval else "-",
        ]
        if other := result.comparison.get(name):
            row += [f"{other.baseline:.2f}", f"{other.difference:+.2f}"]
            row += ["{:+.2f} to {:+.2f}".format(*other.interval), f"{other.p_value:.3f}"]
        rows.append(row)
    print_table(rows, "<>>>>>>")
    captions = result.captions
    novel = "" if captions["novel"] is None else f", {captions['novel']:.1f}% not seen in training"
    print(
        f"\n{result.images:,} images. Captions: {captions['mean_length']:.1f} words on average, "
        f"{captions['vocabulary']:,} different words, {captions['distinct']:.1f}% distinct{novel}."
    )
    print(result.signature)


def _print_images(title: str, images: list["ImageScore"], metric: str) -> None:
    if images:
        print(f"\nThe {title.replace('_', ' ')}, by {LABELS[metric]}:")
    for image in images:
        print(printable(f"{image.scores[metric]:6.1f}  {image.file_name}: {image.text}"))
        for reference in image.references[:1]:
            print(printable(f"        a reference: {reference}"))


def show_corpus(facts: dict[str, Any]) -> None:
    lengths, vocabulary = facts["lengths"], facts["vocabulary"]
    split = "its own split" if facts["own_split"] else "split by a hash of the names"
    print(
        f"{facts['images']:,} pictures, {facts['captions']:,} captions; "
        f"layout {facts['layout']}, {split}"
    )
    if without := facts["uncaptioned"]:
        print(printable(f"Pictures without a caption: {len(without):,} ({some_of(without, 3)})"))
    print()
    print_table(
        [("split", "pictures", "captions", "rare words" if facts["exact"] else "unknown words")]
        + [
            (name, f"{it['images']:,}", f"{it['captions']:,}", f"{it['unknown_rate']:.1f}%")
            for name, it in facts["splits"].items()
        ],
        "<>>>",
    )
    print(
        f"\nCaptions have {lengths['min']} to {lengths['max']} words, {lengths['mean']:.1f} on "
        f"average; training cuts {lengths['cut']:,} short.\n"
        f"Of {vocabulary['distinct']:,} different words in training, {vocabulary['kept']:,} reach "
        f"the minimum count of {vocabulary['min_count']}.\n"
    )
    print_table(
        [("code", "symbols", "steps a caption", "decoder parameters")]
        + [
            (name, f"{it['symbols']:,}", f"{it['steps']:.1f}", counted(it["decoder_parameters"]))
            for name, it in facts["codes"].items()
        ],
        "<>>>",
    )
    _show_changes(facts["changes"])
    print(f"\nProblems: {len(facts['problems']) or 'none'}")
    for problem in facts["problems"]:
        print(printable(f"{problem['where']}: {problem['cause']}"))


def _show_changes(changes: dict[str, Any]) -> None:
    if not changes["changed"]:
        print("\nThe recipe learns every training caption exactly as it is written.")
        return
    causes = ", ".join(f"{cause} in {count:,}" for cause, count in changes["causes"].items())
    print(
        f"\nThe recipe changes {changes['changed']:,} of {changes['of']:,} training captions: "
        f"{causes}."
    )
    for example in changes["examples"]:
        print(printable(f"  written: {example['written']}"))
        print(printable(f"  learned: {example['learned']}"))


def _credit_of(data: dict[str, Any]) -> str:
    if teacher := data["teacher"]:
        return f"{teacher['learned']:,} are model-labelled, by {teacher['name']}."
    return str(data["credit"])


def _of_a_model(facts: dict[str, Any]) -> list[tuple[str, str]]:
    training = facts["training"]
    scores = ", ".join(f"{LABELS.get(name, name)} {it:.1f}" for name, it in facts["scores"].items())
    against = ", as agreement with the teacher" if training["validated_by_teacher"] else ""
    return [
        ("words", f"{facts['words']:,}, with start, end and unknown"),
        ("folder", f"{facts['path']} ({facts['bytes'] / 1e6:.1f} MB to ship)"),
        *(
            ("data", f"{it['name']}: {it['images']:,} pictures. {_credit_of(it)}")
            for it in facts["data"]
        ),
        ("made by", training["command"]),
        ("kept", f"epoch {training['best_epoch']} of {len(training['epochs'])}"),
        ("validation", scores + against if scores else "none"),
        ("confidence", facts["confidence"]),
    ]


def show_model(facts: dict[str, Any]) -> None:
    known = facts["encoder_parameters"]
    decoder = f"{counted(facts['decoder_parameters'])} parameters, {facts['symbols']:,} symbols"
    encoder = facts["encoder"] + (f", {known:,} parameters" if known else "")
    of_a_model = _of_a_model(facts) if "path" in facts else []
    print_table([("decoder", decoder), ("encoder", encoder), *of_a_model])
    print()
    recipe = facts["recipe"].items()
    print_table([(key, json.dumps(it) if isinstance(it, bool) else str(it)) for key, it in recipe])
