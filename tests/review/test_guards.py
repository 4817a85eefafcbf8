"""What a review refuses: other pages' requests, files outside its data, and bad input."""

import socket

import pytest
from layouts import ITEMS, put
from reviewing import files_in, reviewing


@pytest.fixture
def data(tmp_path):
    put(tmp_path / "outside" / "private.png", ITEMS[1].content)
    put(tmp_path / "outside" / "private.txt", "private")
    return put(tmp_path / "data" / "a.png", ITEMS[0].content).parent


def test_only_its_own_page_is_answered(data):
    with reviewing(data) as review:
        id, ask = review.pictures["a.png"]["id"], review.client.request
        change = {"changes": [{"id": id, "was": [""], "captions": ["x"], "state": "corrected"}]}
        routes = [
            ("GET", "/pictures"), ("GET", f"/pictures/{id}/large"), ("GET", "/news?since=0"),
            ("POST", "/changes"), ("POST", "/undo"),
        ]  # fmt: skip
        for headers in (
            {"Host": "example.test"},
            {"Origin": "http://example.test"},
            {"Origin": "http://127.0.0.1:8101"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert {ask(*it, json=change, headers=headers).status_code for it in routes} == {403}
        assert ask("POST", "/changes", data={"a": "form"}).status_code == 415
        assert ask("POST", "/changes", json={"request": "x" * 1_000_001}).status_code == 413
        assert ask("POST", "/changes", json={"changes": [{"id": id}]}).status_code == 400
        assert ask("GET", "/pictures/a.png/large").status_code == 404
        assert "over the limit" in review.change({"a.png": "x" * 20_001})[0]
        assert "frame-ancestors 'none'" in ask("GET", "/").headers["content-security-policy"]
    with reviewing(data, token="secret") as review:
        wrong = {"Authorization": "Bearer other"}
        assert {review.client.request(*it, headers=wrong).status_code for it in routes} == {401}
    assert list(files_in(data)) == ["a.png"]


def test_a_request_that_is_sent_twice_is_done_once(data):
    with reviewing(data) as review:
        review.change({"a.png": "one"})
        review.change({"a.png": "two"})
        for _ in range(2):
            review.client.post("/undo", json={"request": "the same"})
    assert (data / "a.txt").read_text() == "one\n"


def test_links_lead_nowhere_outside(data):
    outside = data.parent / "outside"
    (data / "linked.png").symlink_to(outside / "private.png")
    (data / "folder").symlink_to(outside)
    (data / "a.txt").symlink_to(outside / "private.txt")
    (data / "a.tags").symlink_to(outside / "private.txt")
    with reviewing(data) as review:
        (picture,) = review.pictures.values()
        assert "private" not in str(picture)
        assert "Left out 2 pictures that lie outside" in review.notes[0]
        assert "leads outside" in review.change({"a.png": "x"})[0]
        (data / "a.png").unlink()
        (data / "a.png").symlink_to(outside / "private.png")
        assert "leads outside" in review.client.get(f"/pictures/{picture['id']}/large").text
    assert (outside / "private.txt").read_text() == "private"


def test_names_in_a_caption_file_reach_outside_only_with_images(data):
    private = data.parent / "outside" / "private.png"
    rows = f"image,caption\na.png,a\n../outside/private.png,b\n{private},c\ngone.png,d\n"
    with reviewing(file := put(data / "x.csv", rows)) as review:
        assert list(review.pictures) == ["a.png"]
        assert "Left out 2 pictures" in review.notes[0]
        assert "no picture is named gone.png" in review.notes[1]
    with reviewing(file, images=private.parent) as review:
        assert str(private) in review.pictures


def test_a_broken_picture_is_named_and_can_still_be_given_a_caption(data):
    put(data / "a.png", b"<html>")
    with reviewing(data) as review:
        reply = review.client.get(f"/pictures/{review.pictures['a.png']['id']}/large")
        assert reply.json() == {"error": "a.png: an HTML page, not a picture"}
        assert not review.change({"a.png": "x"})


def test_the_command_says_why_it_cannot_start(data, run, monkeypatch):
    monkeypatch.delenv("CUTLINE_TOKEN", raising=False)

    def refused(*arguments, saying):
        ran = run("review", *arguments, "--no-model", *["--port", 0] * ("--port" not in arguments))
        assert ran.refused(saying), ran.err

    refused(data / "none", saying="none: no such file or folder")
    refused(data / "a.png", saying="one picture; give its folder")
    refused(put(data.parent / "empty" / "notes.md", "x").parent, saying="found no pictures")
    refused(put(data.parent / "far" / "x.csv", "image,text\nb.png,b"), saying="--images")
    refused(data, "--model", "default", saying="--no-model doesn't go with --model")
    refused(data, "--host", "0.0.0.0", saying="set CUTLINE_TOKEN")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused(data, "--port", taken.getsockname()[1], saying="can't listen")
    with reviewing(data):
        refused(data, saying="another cutline review has it open")
    monkeypatch.setattr("cutline.server.find_spec", lambda name: None)
    refused(data, saying='pip install ".[serve]"')
