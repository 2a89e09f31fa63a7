"""Chromium: the system's own, or else the one that `playwright install chromium` fetched."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
expect.set_options(timeout=20_000)


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as it:
        yield it


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))
