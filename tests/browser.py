"""Pages in a real Chromium, which reaches nothing but files and this machine's loopback."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

DESKTOP, PHONE = (1440, 900), (390, 844)

_OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def open_page(address, size=DESKTOP, **context):
    """Yields a Playwright page at a URL or a Path. `context` goes to `new_page`, such as `http_credentials`.

    Starting Chromium takes a second: for another address or size, use `page.goto` and `resize`.
    """
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright: pip install playwright")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium on PATH")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=_OFFLINE) as browser,
    ):
        page = browser.new_page(**context)
        page.set_default_timeout(120_000)  # for a busy machine
        resize(page, size)
        page.goto(address.absolute().as_uri() if isinstance(address, Path) else address)
        yield page


def resize(page, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
