"""What a captioning job must leave as it is, because a person has reviewed it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cutline.files import sha256_of
from cutline.writers.rows import Row
from cutline.writers.verdicts import Receipt, ReviewFile, Verdict, Verdicts


def keeps_its_sidecar(picture: Path, sidecar: Path, verdicts: Verdicts) -> bool:
    """Deleting a reviewed sidecar asks for a new one, unless the picture is to have no caption."""
    for file in verdicts.files_above(picture):
        for verdict in file.verdicts.get(file.name_of(picture), {}).values():
            is_of_it = verdict.file == ("xmp" if sidecar.suffix.lower() == ".xmp" else "sidecar")
            if verdict.decorative or (is_of_it and os.path.lexists(sidecar)):
                return True
    return False


class ReviewedOutput:
    def __init__(self, output: Path, pictures: Iterable[str]) -> None:
        """The review files are those above the output, and above any of the `pictures`."""
        self._output, verdicts = output, Verdicts()
        one_a_folder = {os.path.dirname(path): path for path in (str(output), *pictures)}.values()
        files = {it.path: it for path in one_a_folder for it in verdicts.files_above(path)}
        self._verdicts: list[tuple[ReviewFile, Verdict]] = []
        self._receipts: set[str] = set()
        for file in files.values():
            name = file.name_of(output)
            self._verdicts += [(file, it[name]) for it in file.verdicts.values() if name in it]
            self._receipts |= {file.receipts.get(name, "")} - {""}

    def __len__(self) -> int:
        return len(self._verdicts)

    def is_accounted_for(self) -> bool:
        """Whether the output is one of cutline's, with no change but those that reviews noted."""
        is_noted = bool(self._receipts) and self._output.is_file()
        return is_noted and sha256_of(self._output) in self._receipts

    def merged(self, rows: Sequence[Row], pictures: Sequence[str]) -> list[Row]:
        """A reviewed caption stays even if its picture has gone, or is no part of this job."""
        if not self._verdicts:
            return list(rows)
        files = dict.fromkeys(file for file, _ in self._verdicts)
        paths = dict.fromkeys([*pictures, *(row.file_name for row in rows)])
        path_of = {(file, file.name_of(path)): path for file in files for path in paths}
        merged = {row.file_name: row for row in rows}
        for file, verdict in sorted(self._verdicts, key=lambda it: it[1].at):
            path = path_of.get((file, verdict.picture)) or _nearby(file.folder / verdict.picture)
            if not verdict.captions:
                merged.pop(path, None)
            elif path not in merged or merged[path].text != verdict.captions[0]:
                others = [(text, None) for text in verdict.captions[1:]]
                keywords = merged[path].keywords if path in merged else None
                merged[path] = Row(
                    path, verdict.captions[0], alternatives=others, keywords=keywords
                )
        return list(merged.values())

    def note_rewritten(self) -> None:
        """Its receipt is in the review file, so that losing that file leaves it protected."""
        file = self._verdicts[0][0]
        file.append([Receipt(file.name_of(self._output), sha256_of(self._output))])


def _nearby(path: Path) -> str:
    here = Path(os.path.realpath("."))
    return os.path.relpath(path, here) if path.is_relative_to(here) else os.path.normpath(path)
