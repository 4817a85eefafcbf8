"""A review in this process, driven through the routes that its page uses."""

from contextlib import contextmanager
from pathlib import Path

from fastapi.testclient import TestClient

from cutline.events import ignore
from cutline.options import ReadOptions, ServerSettings
from cutline.review.app import build_app
from cutline.review.items import read_data, review_folder
from cutline.review.session import Session
from cutline.writers.verdicts import held_for_review


class Reviewer:
    def __init__(self, client):
        self.client = client
        opened = client.get("/pictures").json()
        self.notes, self._since = opened["notes"], opened["revision"]
        self.pictures = {it["name"]: it for it in opened["pictures"]}

    def change(self, captions_by_name, state="corrected"):
        """Returns why each that failed did so. A text stands for the first of its captions."""
        changes = []
        for name, new in captions_by_name.items():
            was = self.pictures[name]["captions"]
            captions = was if new is None else [new, *was[1:]] if isinstance(new, str) else new
            id = self.pictures[name]["id"]
            changes.append({"id": id, "was": was, "captions": captions, "state": state})
        return self._learn(self.client.post("/changes", json={"changes": changes}))

    def undo(self):
        return self._learn(self.client.post("/undo", json={}))

    def look_at(self, *names):
        near = ",".join(self.pictures[name]["id"] for name in names)
        news = self.client.get("/news", params={"since": self._since, "near": near})
        self.notes, self._since = news.json()["notes"], news.json()["revision"]
        self._learn(news)

    def _learn(self, reply):
        assert reply.status_code == 200, reply.text
        self.pictures |= {it["name"]: it for it in reply.json()["pictures"]}
        return list(reply.json().get("failures", {}).values())


@contextmanager
def reviewing(data, token="", **options):
    data, options = Path(data), ReadOptions(**options)
    settings = ServerSettings(
        host="127.0.0.1", port=0, token=token, queue=1, max_megabytes=1, max_megapixels=1
    )
    with held_for_review(review_folder(data, options)) as review_file:
        app = build_app(Session(read_data(data, options, ignore), review_file), None, settings)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with TestClient(app, base_url="http://127.0.0.1:8100", headers=headers) as client:
            yield Reviewer(client)


def files_in(folder):
    """The user's own, with their bytes."""
    paths = (it for it in Path(folder).rglob("*") if it.is_file() and it.name[0] != ".")
    return {it.relative_to(folder).as_posix(): it.read_bytes() for it in paths}
