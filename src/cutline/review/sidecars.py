"""Captions under review in sidecars. Each is read afresh whenever it is asked for."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from cutline.corpus.xmp_packet import KEYWORDS
from cutline.documents import Decoding
from cutline.errors import DataError, explained
from cutline.review.stores import Held, Reach, Text
from cutline.writers.embedded import Embedded
from cutline.writers.sidecars import replace_sidecar, sidecar_content
from cutline.writers.verdicts import REVIEW_FILE
from cutline.writers.xmp import XmpSidecars, read_packet, with_correction


class _SidecarStore(ABC):
    """A key is a picture's path."""

    def __init__(self, sidecars: Mapping[str, Path], reach: Reach) -> None:
        self._sidecars, self._reach = sidecars, reach

    @abstractmethod
    def _read(self, picture: str, sidecar: Path) -> Held: ...

    @abstractmethod
    def _with(self, picture: str, sidecar: Path, captions: Sequence[str]) -> bytes: ...

    def saved_in(self, key: str) -> str:
        return str(self._sidecars[key])

    def reread(self, thoroughly: bool = False) -> bool:
        return False

    def held(self, key: str) -> Held:
        try:
            if (sidecar := self._sidecars[key]).is_symlink():
                self._reach.check(sidecar)
            return self._read(key, sidecar)
        except DataError as error:
            return Held(fault=str(error))
        except OSError as error:
            return Held(fault=explained(error, sidecar))

    def put(self, key: str, captions: Sequence[str]) -> None:
        self._reach.check(sidecar := self._sidecars[key])
        if (content := self._with(key, sidecar, captions)) != sidecar_content(sidecar):
            replace_sidecar(sidecar, content, REVIEW_FILE)

    def snapshot(self, key: str) -> bytes | None:
        self._reach.check(sidecar := self._sidecars[key])
        return sidecar_content(sidecar) if os.path.exists(sidecar) else None

    def restore(self, key: str, snapshot: object) -> None:
        if isinstance(snapshot, bytes):
            replace_sidecar(self._sidecars[key], snapshot, REVIEW_FILE)
        else:
            self._sidecars[key].unlink()

    def flush(self) -> None:  # noqa: B027
        """Each sidecar was written when it was put."""


class TextStore(_SidecarStore):
    file = "sidecar"

    def __init__(self, sidecars: Mapping[str, Path], reach: Reach, decoding: Decoding) -> None:
        super().__init__(sidecars, reach)
        self._decoding = decoding

    def _read(self, picture: str, sidecar: Path) -> Held:
        lines = Text.of(sidecar_content(sidecar), str(sidecar), self._decoding).lines()
        return Held(tuple(filter(None, map(_caption_in, lines))) or ("",))

    def _with(self, picture: str, sidecar: Path, captions: Sequence[str]) -> bytes:
        text = Text.of(sidecar_content(sidecar), str(sidecar), self._decoding)
        lines = text.lines()
        mark = "\ufeff" if lines[0].startswith("\ufeff") else ""
        lines[0] = lines[0].removeprefix(mark)
        places = [at for at, line in enumerate(lines) if _caption_in(line)]
        if not places and captions[0]:
            lines = [captions[0] + text.line_ending]
        for at, new in zip(places, captions, strict=False):
            lines[at] = lines[at].replace(_caption_in(lines[at]), new, 1) if new else ""
        return text.encoded(mark + "".join(lines), sidecar)


def _caption_in(line: str) -> str:
    return line.lstrip("\ufeff").rstrip("\x1a").strip()


class XmpStore(_SidecarStore):
    file = "xmp"

    def __init__(self, pictures: Sequence[str], reach: Reach) -> None:
        writer = XmpSidecars(model="")
        super().__init__({it: writer.path_for(Path(it)) for it in pictures}, reach)

    def _read(self, picture: str, sidecar: Path) -> Held:
        packet = read_packet(sidecar)
        caption, keywords = packet.caption(), packet.values(KEYWORDS)
        if not caption and not packet.has_description():
            self._reach.check(picture)
            embedded = Embedded.of(Path(picture))
            caption = embedded.xmp.caption() or next(iter(embedded.persons_descriptions()), "")
            keywords = keywords or embedded.xmp.values(KEYWORDS)
        return Held((caption,), tuple(keywords))

    def _with(self, picture: str, sidecar: Path, captions: Sequence[str]) -> bytes:
        return with_correction(Path(picture), sidecar, captions[0])
