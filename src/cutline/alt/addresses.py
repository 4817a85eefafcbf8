"""From a picture's address in a page to its file. Nothing is ever fetched."""

import base64
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

from cutline.alt.markup import TEMPLATED
from cutline.errors import CutlineError, ImageError

_REMOTE = re.compile(r"[a-z][a-z\d+.-]*:|//", re.I)
_LONGEST_SHOWN = 100


class NeedsAPerson(CutlineError):
    """There is nothing wrong with the picture, but no model can be shown it."""


@dataclass(frozen=True)
class Location:
    """Where a page is, for its addresses to start from."""

    page: Path
    within: Path | None
    """The folder that the page was found in, if one was given."""
    root: Path | None

    def picture_at(self, addresses: Sequence[str], base: str) -> Path | bytes:
        """The first of them that is there. Raises NeedsAPerson or ImageError, of the first."""
        faults: list[CutlineError] = []
        for address in addresses:
            try:
                return self._resolved(address, base)
            except (NeedsAPerson, ImageError) as fault:
                faults.append(fault)
        raise faults[0] if faults else NeedsAPerson("it has no address")

    def _resolved(self, address: str, base: str) -> Path | bytes:
        if address.lower().startswith("data:"):
            return _embedded(address)
        address = _path_in(address)
        if not _REMOTE.match(address) and (_REMOTE.match(base) or not address.startswith("/")):
            address = _path_in(base).rpartition("/")[0] + "/" * ("/" in base) + address
        if TEMPLATED in address:
            raise NeedsAPerson("a template makes its address")
        if _REMOTE.match(address):
            raise NeedsAPerson("it is remote, and is never fetched")
        name = unquote(address, errors="surrogateescape").replace("\\", "/")
        if name.startswith("/"):
            return self._from_the_root(posixpath.normpath(name).lstrip("/"))
        if not os.path.isfile(path := os.path.normpath(self.page.parent / name)):
            raise ImageError(f"no such file as {path}")
        return Path(path)

    def _from_the_root(self, name: str) -> Path:
        for root in filter(None, [self.root or self.within]):
            if os.path.isfile(root / name):
                return root / name
        if self.root:
            raise ImageError(f"no such file as {self.root / name}")
        found = [folder / name for folder in self._folders_above() if os.path.isfile(folder / name)]
        if len(found) == 1:
            return found[0]
        cause = f"it could be {found[0]} or {found[1]}" if found else "no such file above the page"
        raise ImageError(f"{cause}; name the site's root with --root")

    def _folders_above(self) -> list[Path]:
        """As far as the current one, for a page that is inside it."""
        page, here = Path(os.path.abspath(self.page)), Path.cwd()
        if page.is_relative_to(here):
            return list(page.relative_to(here).parents)
        return list(page.parents)[:-1]


def shown(address: str) -> str:
    address = unquote(address).replace(TEMPLATED, "{{…}}")
    if address.lower().startswith("data:"):
        return re.split("[;,]", address[:_LONGEST_SHOWN])[0] + "…"
    return address if len(address) <= _LONGEST_SHOWN else address[:_LONGEST_SHOWN] + "…"


def _path_in(address: str) -> str:
    return re.split("[?#]", address)[0]


def _embedded(address: str) -> bytes:
    kind, _, content = address.partition(",")
    if "svg" in kind.lower():
        raise NeedsAPerson("the model can't read SVG")
    try:
        raw = unquote_to_bytes(content)
        picture = base64.b64decode(raw) if kind.lower().endswith(";base64") else raw
    except ValueError:
        raise ImageError("its base64 is damaged") from None
    if not picture:
        raise ImageError("its address holds no picture")
    return picture
