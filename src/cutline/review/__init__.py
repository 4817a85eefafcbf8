"""`cutline review`: a local page on which a person corrects captions, in their own files."""

from contextlib import nullcontext
from pathlib import Path

from cutline.errors import CutlineError
from cutline.events import Listener, Notice
from cutline.inference.captioner import Captioner, open_captioner
from cutline.model.folder import Models
from cutline.options import Asking, ReadOptions, SearchOptions, ServerSettings, Speed
from cutline.review.items import read_data, review_folder
from cutline.review.session import Session
from cutline.review.suggestions import Suggester
from cutline.server import bound, require_serving_extra, run_server
from cutline.writers.verdicts import held_for_review

# The usual beam, so that the best of them is the caption that `cutline caption` gave.
_SUGGESTIONS = 3


def review(
    path: Path,
    model: Models | None,
    asking: Asking,
    reading: ReadOptions,
    settings: ServerSettings,
    listener: Listener,
) -> None:
    """Until SIGTERM or Ctrl-C. Each change is saved before it is answered, so any end is safe."""
    require_serving_extra("reviewing")
    from cutline.review.app import build_app

    folder = review_folder(path, reading)
    captioner = None if model is None else _captioner(model, asking)
    with held_for_review(folder) as review_file, bound(settings) as listening:
        session = Session(read_data(path, reading, listener), review_file)
        suggester = Suggester(session, captioner, listener) if captioner else None
        for note in session.notes:
            listener(Notice(note, warning=True))
        with suggester.running() if suggester else nullcontext():
            run_server(build_app(session, suggester, settings), listening, listener)


def _captioner(model: Models, asking: Asking) -> Captioner:
    captioner = open_captioner(model, Speed(), asking=asking)
    try:
        return captioner._settled(None, SearchOptions(n_best=_SUGGESTIONS))
    except CutlineError:  # An engine without a beam has no runners-up.
        return captioner
