"""`cutline serve` under 32 clients on the loopback address, which share its cores."""

import json
import subprocess
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice

import psutil
from captioning import photos_in
from measuring import CUTLINE
from rounds import race, show, show_ratio

import cutline
from cutline.machine import usable_cores

_CLIENTS = 32


def run(asked: Namespace) -> None:
    contents = [path.read_bytes() for path in photos_in(asked.photos)]
    load = list(islice(cycle(contents), 64 * usable_cores()))
    captioner = cutline.Captioner.load(device=asked.device)
    expected = [it.text for it in captioner.caption_many(load)]
    with _server("--device", asked.device) as (_, port):

        def served() -> int:
            replies = _sent(port, load, _CLIENTS)
            assert [reply[0]["generated_text"] for _, reply in replies] == expected
            return len(replies)

        _sent(port, load[:8], 8)
        contestants = {"serve": served, "caption": lambda: len(list(captioner.caption_many(load)))}
        rates = race(contestants, asked.rounds, "pictures a second")
        show_ratio("serve / caption", rates["serve"], rates["caption"])
        _overload(port, load)
    with _server("--fast", "--device", asked.device) as (process, port):
        for thousands in range(1, 6):
            replies = _sent(port, list(islice(cycle(contents), 1000)), _CLIENTS)
            assert {status for status, _ in replies} == {200}
            megabytes = process.memory_info().rss / 1e6
            print(f"--fast, after {thousands},000 requests: {megabytes:.0f} MB", flush=True)


def _overload(port: int, load: Sequence[bytes]) -> None:
    with ThreadPoolExecutor(1) as beside:
        flood, waits = beside.submit(_sent, port, 4 * list(load), 128), []
        while not flood.done():
            began = time.perf_counter()
            assert _asked(port, "GET", "/health")[0] == 200
            waits.append(1000 * (time.perf_counter() - began))
            time.sleep(0.05)
    statuses = [status for status, _ in flood.result()]
    print("128 clients:", {status: statuses.count(status) for status in set(statuses)})
    show("/health meanwhile, milliseconds", waits)


@contextmanager
def _server(*flags: str) -> Iterator[tuple[psutil.Process, int]]:
    command = [*CUTLINE, "serve", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield psutil.Process(process.pid), int(process.stderr.readline().rpartition(":")[2])
        finally:
            process.terminate()


def _sent(port: int, contents: Sequence[bytes], clients: int) -> list[tuple[int, list]]:
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(lambda content: _asked(port, "POST", "/", content), contents))


def _asked(port: int, method: str, path: str, content: bytes | None = None) -> tuple[int, list]:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, content)
        reply = connection.getresponse()
        return reply.status, json.load(reply)
