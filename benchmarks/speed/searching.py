"""Search by whole words against search by symbols, with the default model, on one thread."""

from argparse import Namespace
from functools import partial

from captioning import photos_in
from rounds import race, show_ratio

import cutline
from cutline.inference.compact import CompactEngine, Encoded
from cutline.inference.engine import Source
from cutline.model.folder import ModelFolder
from cutline.options import Speed


def run(asked: Namespace) -> None:
    engine = CompactEngine.on_onnx([ModelFolder.open("small")], Speed())
    together = engine.open().captioned_together
    encoded = engine.prepare([Source(path, None) for path in photos_in(asked.photos)[:64]])
    for beam, batch in ((3, together), (3, 1), (1, together), (1, 1)):
        searches = {
            name: engine.settled(beam, cutline.SearchOptions(whole_words=whole_words))
            for name, whole_words in (("symbols", False), ("words", True))
        }
        contestants = {name: partial(_search, it, encoded, batch) for name, it in searches.items()}
        rates = race(contestants, asked.rounds, "pictures a second")
        show_ratio(f"time at beam {beam}, {batch} at once", rates["symbols"], rates["words"])


def _search(engine: CompactEngine, encoded: list[Encoded], batch: int) -> int:
    starts = range(0, len(encoded), batch)
    return sum(len(engine.caption(encoded[at : at + batch])) for at in starts)
