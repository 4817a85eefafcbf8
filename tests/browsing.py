"""Real Chromium, with a record of everything that a page shouldn't do."""

import shutil
import socket
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright
from serving import http_server

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
SOFTWARE_GPU = ("--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader")


@contextmanager
def chromium(*flags):
    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[only_here, *flags])


@contextmanager
def visiting(browser, url, expected_errors=(), within=None, first_script=None, **options):
    """Fails on any other console error, and on any request that leaves `url`, or `within`."""
    faults, allowed = [], (within or url, "data:", "blob:")

    def on_console(message):
        if message.location["url"].endswith("/favicon.ico"):
            return  # The browser asks for it by itself, on a test server's own listing.
        if message.type == "error" and not any(it in message.text for it in expected_errors):
            faults.append(message.text)

    with browser.new_context(**options) as context:
        context.on("console", on_console)
        context.on("weberror", lambda it: faults.append(it.error))
        context.on("request", lambda it: it.url.startswith(allowed) or faults.append(it.url))
        if first_script:
            context.add_init_script(f'if (location.href !== "about:blank") {{ {first_script} }}')
        page = context.new_page()
        page.on("dialog", lambda it: faults.append(it.message) or it.dismiss())
        page.goto(url)
        yield page
    assert faults == [], faults


@contextmanager
def replaceable_server(handler):
    """Setting its `handler` puts another program at its address, for every later request."""

    def when_asked(connection, *others):
        # Chromium opens spare connections early, and a program that has ended can't answer on them.
        if connection.recv(1, socket.MSG_PEEK):
            server.handler(connection, *others)

    with http_server(when_asked) as server:
        server.handler = handler
        yield server


def accessibility_faults(page):
    violations = Axe().run(page).response["violations"]
    return [(it["id"], it["impact"], it["nodes"][0]["html"]) for it in violations]
