import asyncio
import base64
import io
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import uvicorn
from drawing import draw_many
from huggingface_hub import InferenceClient
from PIL import Image
from serving import Quiet, cutline_server, http_server

import cutline
from cutline.inference.compact import CompactEngine
from cutline.inference.engine import Source
from cutline.server import connections
from cutline.server.batching import Batcher

LIMITS = ("--queue", 40, "--max-megabytes", 1, "--max-megapixels", 1)


@pytest.fixture(scope="module")
def client(model):
    with cutline_server(model, *LIMITS) as server, httpx.Client(base_url=server.url) as client:
        yield client


@pytest.fixture
def pictures(photos):
    return [(Path(path).read_bytes(), text) for path, text in photos.items()]


def in_base64(content):
    return base64.b64encode(content).decode()


def begun_upload(url, content):
    """A request that lacks its last byte."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(str(url)).port), timeout=30)
    head = f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
    connection.sendall(head.encode() + content[:-1])
    return connection


def wait_for_pictures(url, count):
    deadline = time.monotonic() + 30
    while httpx.get(f"{url}/health").json()["pictures"] != count:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_pictures_come_as_bytes_a_form_or_base64(client, pictures, model):
    contents, texts = map(list, zip(*pictures, strict=True))
    (own,) = client.post("/caption", content=contents[0]).json()["captions"]
    expected = cutline.caption(contents[0], model)
    figures = {it: pytest.approx(getattr(expected, it), abs=1e-4) for it in ("score", "confidence")}
    assert own == {"text": texts[0], **figures}
    files = [("files", (f"<{number}>é.png", it)) for number, it in enumerate(contents)]
    rows = client.post("/caption", files=files).json()["captions"]
    assert [it["text"] for it in rows] == texts
    assert rows[3]["file_name"] == "<3>é.png"
    inputs = [f"data:image/png;base64,{in_base64(contents[0])}", *map(in_base64, contents[1:])]
    rows = client.post("/caption", json={"inputs": inputs}).json()["captions"]
    assert [it["text"] for it in rows] == texts


def test_hugging_faces_client_and_shape_work(client, pictures, photos):
    (path, text), (content, _) = next(iter(photos.items())), pictures[0]
    hub = InferenceClient(str(client.base_url), token="unused")
    assert {hub.image_to_text(it).generated_text for it in (path, content)} == {text}
    reply = client.post("/", json={"inputs": in_base64(content), "parameters": {}})
    assert reply.json() == [{"generated_text": text}]


def test_words_come_with_probabilities_and_attention(client, pictures):
    content, text = pictures[4]
    (own,) = client.post("/caption?words=true", content=content).json()["captions"]
    assert [word["text"] for word in own["words"]] == text.split()
    for word in own["words"]:
        assert 0.5 < word["probability"] <= 1
        assert (len(word["attention"]), sum(word["attention"])) == (16, pytest.approx(1, abs=1e-3))


def test_under_32_clients_each_reply_is_its_own_pictures(client, model, tmp_path):
    contents = [(tmp_path / name).read_bytes() for name in draw_many(tmp_path, 96, seed=7)]
    expected = list(cutline.Captioner.load(model).caption_many(contents))
    assert len({round(it.score, 4) for it in expected}) > 60
    sent = [it for content in contents for it in (content, content[:60])]
    with ThreadPoolExecutor(32) as clients:
        replies = list(clients.map(lambda it: client.post("/caption", content=it), sent))
    assert {reply.status_code for reply in replies[1::2]} == {422}
    assert [reply.json()["captions"] for reply in replies[::2]] == [
        [
            pytest.approx(
                {key: getattr(it, key) for key in ("text", "score", "confidence")}, abs=1e-5
            )
        ]
        for it in expected
    ]


def test_concurrent_pictures_are_searched_together(model, pictures, monkeypatch):
    monkeypatch.setattr("cutline.server.batching._PATIENCE_SECONDS", 60)
    sizes, all_asked = [], threading.Event()
    prepare, search = CompactEngine.prepare, CompactEngine.caption
    monkeypatch.setattr(CompactEngine, "prepare", lambda *it: all_asked.wait() and prepare(*it))
    monkeypatch.setattr(
        CompactEngine, "caption", lambda *it: sizes.append(len(it[1])) or search(*it)
    )

    async def captioned():
        batcher = Batcher(cutline.Captioner.load(model))
        sources = [Source(content, None) for content, _ in 4 * pictures] + [Source(b"", None)]
        answers = asyncio.gather(*(batcher.caption(it, False, 0, False) for it in sources))
        asyncio.get_running_loop().call_soon(all_asked.set)
        return await answers

    *good, _ = asyncio.run(asyncio.wait_for(captioned(), 30))
    assert [caption.text for caption, _ in good] == [text for _, text in 4 * pictures]
    assert sorted(sizes) == [4, 16, 16]


def many_pixels():
    Image.new("1", (1001, 1000)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


FORM = {"content-type": "multipart/form-data; boundary=b"}


@pytest.mark.parametrize("route", ["/caption", "/"])
@pytest.mark.parametrize(
    ("request_of", "status", "cause"),
    [
        (lambda good: {"content": b""}, 422, "empty"),
        (lambda good: {"content": good[:-60]}, 422, "truncated"),
        (lambda good: {"content": b"<html>Not found"}, 422, "an HTML page"),
        (lambda good: {"files": {"files": ("a.pdf", b"%PDF-1.7")}}, 422, "a.pdf: not a picture"),
        (lambda good: {"content": many_pixels()}, 413, "limit of 1 megapixels"),
        (lambda good: {"content": good + bytes(10**6)}, 413, "limit of 1 MB"),
        (lambda good: {"content": iter([good, bytes(10**6)])}, 413, "limit of 1 MB"),
        (lambda good: {"files": [("files", good)] * 33}, 413, "33 pictures"),
        (lambda good: {"files": {"note": (None, "text")}}, 422, "no picture"),
        (lambda good: {"content": b"--c\r\nnonsense", "headers": FORM}, 400, "form"),
        (lambda good: {"content": b'{"inputs": '}, 400, "not JSON"),
        (lambda good: {"content": b'{"inputs": ' + b"[" * 99_999}, 413, "too many values"),
        (lambda good: {"json": {"inputs": 5}}, 422, "expected"),
        (lambda good: {"json": ["inputs"]}, 422, "expected"),
        (lambda good: {"json": {"inputs": []}}, 422, "no picture"),
        (lambda good: {"content": rb'{"inputs": "\ud800"}'}, 422, "not base64"),
    ],
)
def test_a_bad_upload_gets_a_4xx_with_its_cause(client, pictures, route, request_of, status, cause):
    reply = client.post(route, **request_of(pictures[0][0]))
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text


def test_a_form_that_breaks_off_is_refused(client, pictures):
    part = b'--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\n%b\r\n'
    body = part % pictures[0][0] + part % pictures[1][0]
    replies = [
        client.post("/caption", content=body + ending, headers=FORM)
        for ending in (b"", b"--b\r\n", b"--b--", b"--b--\r\n")
    ]
    assert [reply.status_code for reply in replies] == [400, 400, 200, 200]
    assert "closing boundary" in replies[0].json()["error"]
    assert len(replies[2].json()["captions"]) == 2


def test_head_is_answered_wherever_get_is(client):
    for route in ("/health", "/", "/openapi.json"):
        reply = client.head(route)
        assert (reply.status_code, reply.content) == (200, b"")


def test_a_connection_is_closed_if_its_headers_never_end_but_not_for_a_slow_reply(monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.2)

    async def slow_app(scope, receive, send):
        await asyncio.sleep(0.4)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def replies_to(port, *pieces):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        replies = b""
        for piece in pieces:
            writer.write(piece)
            if piece.endswith(b"\r\n\r\n"):
                replies += await reader.readuntil(b"\r\n\r\n")
        replies += await reader.read()  # Until the server closes it.
        writer.close()
        return replies.count(b" 204 ")

    async def tried():
        config = uvicorn.Config(
            slow_app, http=connections.TimedProtocol, lifespan="off", log_config=None
        )
        begun, server = b"GET / HTTP/1.1\r\nHost: localhost\r\n", uvicorn.Server(config)
        with socket.create_server(("127.0.0.1", 0)) as listening:
            port, serving = (
                listening.getsockname()[1],
                asyncio.create_task(server.serve([listening])),
            )
            while not server.started:
                await asyncio.sleep(0.01)
            sent = [(), (begun,), (begun + b"\r\n", begun + b"\r\n", begun)]
            counts = await asyncio.gather(*(replies_to(port, *it) for it in sent))
            server.should_exit = True
            await serving
        return counts

    assert asyncio.run(asyncio.wait_for(tried(), 30)) == [0, 0, 2]


def test_a_bad_picture_does_not_fail_the_others_in_its_request(client, pictures):
    content, text = pictures[0]
    files = [("files", it) for it in (("a", b""), ("b", content), ("c", many_pixels()))]
    reply = client.post("/caption", files=files)
    assert reply.status_code == 207
    assert [it.get("text") or it["status"] for it in reply.json()["captions"]] == [422, text, 413]


def test_it_neither_fetches_a_url_nor_reads_a_path(client, photos):
    path = Path(next(iter(photos))).resolve()
    with http_server(Quiet) as other:
        for named in (f"{other.url}/photos/000.png", str(path), path.as_uri()):
            for request in ({"json": {"inputs": named}}, {"content": named}):
                assert client.post("/", **request).status_code == 422
        assert other.asked == []


def test_a_full_queue_gets_503_while_health_answers_and_then_it_recovers(client, pictures):
    (content, text), url = pictures[0], str(client.base_url).rstrip("/")
    with ExitStack() as stalled:
        for _ in range(39):
            stalled.enter_context(begun_upload(url, content))
        wait_for_pictures(url, 39)
        assert client.post("/caption", files=[("files", content)] * 2).status_code == 503
        stalled.enter_context(begun_upload(url, content))
        wait_for_pictures(url, 40)
        refused = client.post("/", content=content)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
    wait_for_pictures(url, 0)
    assert client.post("/", content=content).json() == [{"generated_text": text}]


@pytest.mark.parametrize("header", [{"Host": "a.example"}, {"Origin": "https://a.example"}])
def test_without_a_token_other_sites_pages_are_refused(client, pictures, header):
    assert client.post("/", content=pictures[0][0], headers=header).status_code == 403


def test_a_token_guards_captions_and_sigterm_finishes_what_is_in_flight(model, pictures):
    content, text = pictures[0]
    with cutline_server(model, token="s3cret") as server:
        for wrong in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": b"Bearer \xff"}):
            reply = httpx.post(f"{server.url}/caption", content=content, headers=wrong)
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert (
            InferenceClient(server.url, token="s3cret").image_to_text(content).generated_text
            == text
        )

    with cutline_server(model) as server, begun_upload(server.url, content) as connection:
        wait_for_pictures(server.url, 1)
        server.terminate()
        with pytest.raises(httpx.TransportError):
            wait_for_pictures(server.url, -1)
        connection.sendall(content[-1:])
        assert text.encode() in connection.makefile("rb").read()
        assert server.wait(30) == 0


def test_what_stops_it_from_starting_gets_one_line(run, model, client, monkeypatch):
    serve = ("serve", "--model", model)
    assert run(*serve, "--port", client.base_url.port).refused("can't listen", "in use")
    assert run(*serve, "--max-megabytes", "nan").refused("--max-megabytes must be")
    monkeypatch.delenv("CUTLINE_TOKEN", raising=False)
    monkeypatch.delattr(socket, "socket")  # So that a broken guard still opens nothing.
    assert run(*serve, "--host", "0.0.0.0").refused("set CUTLINE_TOKEN")
    monkeypatch.setattr("cutline.server.find_spec", lambda name: None)
    assert run(*serve).refused('pip install ".[serve]"')


def test_schemathesis_finds_no_500_and_no_undocumented_reply(client, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [shutil.which("schemathesis", path=Path(sys.executable).parent), "run"]
    command += [str(client.base_url.join("/openapi.json")), "--checks", checks, "--seed", "0"]
    command += ["--max-examples", "30", "--phases", "coverage,fuzzing"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout
    assert "Tested: 3" in ran.stdout
