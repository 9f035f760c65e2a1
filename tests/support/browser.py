"""Open pages in headless Chromium, with no network."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest


@contextlib.contextmanager
def open_page(path, width=1280, height=900, **options):
    """Yield a Playwright page. A console error, or a request for anything but the file, fails the test."""
    names = (os.environ.get("TORCHVITALS_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None)
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    address, problems = Path(path).resolve().as_uri(), []

    def on_request(request):
        if not request.url.startswith((address, "data:", "blob:", "about:")):
            problems.append(f"requested {request.url}")

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", on_request)
        page.goto(address)
        yield page
        browser.close()
    assert not problems
