"""Chromium before each stack's real API: waitress on SQLite, and nginx and gunicorn on PostgreSQL.

Chunks run in this process, when a test says so.
"""

import os
import shutil
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import delete

from db import database, tables
from models.files import save_encoder
from tests.pages.clock.sitecustomize import clock_in
from tests.pages.proxy import Proxy
from tests.service.conftest import real_servers, tiny
from tests.service.stepped import SteppedService
from tests.support.stack import Stack
from tests.text.encoders import random_encoder

__all__ = ["real_servers", "tiny"]

KEPT_BETWEEN_TESTS = (tables.noise_secret, tables.encoders, tables.encoder_files, tables.blobs)


class Site(SteppedService):
    def __init__(self, stack):
        super().__init__(stack)
        self.url, self.certificate, self.clock = stack.url, "", stack.home / "clock"
        self.clock.write_text("0")
        paths = [str(Path(__file__).with_name("clock")), os.environ.get("PYTHONPATH")]
        stack.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        stack.environment["CLOCK_FILE"] = str(self.clock)

    def set_time(self, moment=None):
        """From there the clock runs on, in the API's processes and in this one."""
        ahead = datetime.fromisoformat(f"{moment}Z") - datetime.now(UTC) if moment else None
        new = self.clock.with_suffix(".new")
        new.write_text(str(ahead.total_seconds() if ahead else 0))
        new.replace(self.clock)

    def empty(self):
        self.set_time()
        self.stack.forget_keys()
        with self.database.writing() as connection:
            for table in reversed(tables.metadata.sorted_tables):
                if table not in KEPT_BETWEEN_TESTS:
                    connection.execute(delete(table))


@pytest.fixture(scope="module", params=["embedded", "production"])
def running_site(request, require, tiny, tmp_path_factory):
    servers = request.getfixturevalue("real_servers") if request.param == "production" else ()
    require(not servers or shutil.which("nginx"), "nginx is not installed")
    stack = Stack(tmp_path_factory.mktemp("site"), *servers, webhook_retry_seconds=())
    del stack.environment["REAAS_WEBHOOK_RETRY_SECONDS"]  # only this process delivers
    with ExitStack() as exits:
        site = exits.enter_context(closing(Site(stack)))
        stack.add_encoder("tiny", tiny)
        save_encoder(random_encoder("pooled"), stack.home / "words")
        stack.add_encoder("words", stack.home / "words")
        stack.start("api")
        if servers:
            proxy = exits.enter_context(Proxy(stack.url))
            site.url, site.certificate = proxy.url, proxy.certificate
        yield site


@pytest.fixture
def site(running_site, monkeypatch):
    running_site.empty()
    monkeypatch.setattr(database, "datetime", clock_in(running_site.clock))
    return running_site


@pytest.fixture(scope="module")
def tab(require):
    """One for all the tests, since each new one costs Chromium a process."""
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # cheapest first
    require(chromium, "chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*offline, "--disable-gpu"]
        )
        yield browser.new_page(ignore_https_errors=True)


@pytest.fixture
def page(tab, site):
    """Fails if a page asks anything of another host, or breaks its own security policy."""
    urls, messages = [], []
    listeners = {
        "request": lambda request: urls.append(request.url),
        "console": lambda message: messages.append(message.text),
    }
    tab.context.clear_cookies()
    tab.set_viewport_size({"width": 1100, "height": 700})
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.goto("about:blank")  # else a page that follows a job would go on asking in the next test
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert [url for url in urls if not url.startswith((f"{site.url}/", "data:"))] == []
    assert [text for text in messages if "Content Security Policy" in text] == []
