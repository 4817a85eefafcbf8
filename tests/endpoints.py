"""A stand-in for a server of OpenAI's chat protocol, on the loopback address."""

import base64
import io
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from serving import Quiet, http_server


@dataclass
class Asked:
    path: str
    headers: dict
    body: dict
    number: int
    at: float = field(default_factory=time.monotonic)

    @property
    def prompt(self):
        return self._part("text")["text"]

    @property
    def jpeg(self):
        return base64.b64decode(self._part("image_url")["image_url"]["url"].partition(",")[2])

    @property
    def colour(self):
        pixels = np.asarray(Image.open(io.BytesIO(self.jpeg)), float)
        return ("red", "green", "blue")[pixels.sum(axis=(0, 1)).argmax()]

    def _part(self, kind):
        return next(it for it in self.body["messages"][0]["content"] if it["type"] == kind)


def completion(content, finish_reason="stop", **message):
    choice = {"finish_reason": finish_reason, "message": {"content": content, **message}}
    return 200, {"choices": [choice]}


def refusal(status, message, headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


def names_the_colour(asked):
    return f"Something {asked.colour}."


@contextmanager
def endpoint(answer=names_the_colour):
    """`answer` gives text, or a status with a body and headers, or None to hang up."""
    lock = threading.Lock()

    class Chat(Quiet):
        def log_request(self, *_):
            pass

        def do_POST(self):
            server = self.server
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            headers = {key.lower(): it for key, it in self.headers.items()}
            with lock:
                server.asked.append(asked := Asked(self.path, headers, body, len(server.asked)))
                server.open += 1
                server.most_open = max(server.most_open, server.open)
            reply = server.answer(asked)
            with lock:
                server.open -= 1
            if reply is not None:
                self._send(*(completion(reply) if isinstance(reply, str) else reply))

        def _send(self, status, body, headers=None):
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for key, value in {"Content-Type": "application/json", **(headers or {})}.items():
                self.send_header(key, value)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    with http_server(Chat) as server:
        server.answer, server.open, server.most_open = answer, 0, 0
        server.handle_error = lambda *_: None  # A client that gave up has closed its end.
        server.address = f"{server.url}/v1"
        server.flags = ("--model", "api:seer", "--endpoint", server.address)
        yield server
