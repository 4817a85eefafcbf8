"""Servers of the tests' own, all on the loopback address."""

import hashlib
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import uvicorn

from cutline import Captioner
from cutline.options import ServerSettings
from cutline.server.app import build_app


def cutline_server(model, *flags, token=""):
    return cutline_process("serve", "--model", model, "--port", 0, *flags, token=token)


@contextmanager
def cutline_process(*flags, token=""):
    """A command that serves, as a process. Yields it, with its `url`."""
    command = [sys.executable, "-m", "cutline"]
    environment = os.environ | {"CUTLINE_TOKEN": token}
    with subprocess.Popen(
        [*command, *map(str, flags)], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving on http://127.0.0.1:"), line + process.stderr.read()
            process.url = line.split()[-1]
            yield process
        finally:
            process.terminate()
        assert not (complaints := process.stderr.read()), complaints


def app_over(engine, keywords=0):
    limits = {"queue": 8, "max_megabytes": 1, "max_megapixels": 1, "keywords": keywords}
    settings = ServerSettings(host="localhost", port=0, token="", **limits)
    return build_app(Captioner._over(engine), settings)


@contextmanager
def engine_server(engine):
    """In this process. Yields its address."""
    server = uvicorn.Server(uvicorn.Config(app_over(engine), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        (thread := threading.Thread(target=server.run, args=([listening],))).start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def http_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Quiet(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.asked.append(self.path)

    def log_message(self, *_):
        pass


def static_server(folder):
    """It sends no special header."""
    return http_server(partial(Quiet, directory=folder))


def hub_of(folder, cut_short=()):
    """A stand-in for the hub, which serves a folder as someone/shapes."""

    class Hub(Quiet):
        def do_HEAD(self):
            repository, _, rest = self.path.partition("?")[0].partition("/resolve/")
            file = folder / rest.partition("/")[2]
            is_there = repository == "/someone/shapes" and file.is_file()
            content = file.read_bytes() if is_there else b""
            self.send_response(200 if is_there else 404)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return content[: len(content) // 2] if file.name in cut_short else content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    return http_server(Hub)
