"""Chromium: the system's own, or else the one that `playwright install chromium` fetched."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as it:
        yield it
