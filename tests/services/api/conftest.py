"""One stack for each module; tests keep apart by using tenants of their own."""

import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlencode

import pytest

pytest.register_assert_rewrite("tests.services.api.site")

from tests.services.api.site import Site  # noqa: E402
from tests.support import servers  # noqa: E402
from tests.support.browser import chromium  # noqa: E402
from tests.support.stack import Stack  # noqa: E402


@pytest.fixture(scope="module")
def site(session_folder, postgres, template_database):
    folder = Path(tempfile.mkdtemp(dir=session_folder))
    with (
        servers.database(postgres, template_database) as name,
        servers.nats_server(folder / "nats") as nats,
        Site(Stack(folder, postgres.url(name), nats)) as site,
    ):
        yield site
        assert "unexpected failure" not in site.stack.api.log()


@pytest.fixture
def tenant():
    return f"tenant-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, or on a breach of the content security policy."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        yield page
    assert [fault for fault in faults if "frame-ancestors" not in fault] == []


@pytest.fixture
def visit(site, page):
    def visit(name, client=site.admin, **query):
        if page.url == "about:blank":
            page.goto(f"{site.url}/#token={client.secret}")
            page.wait_for_selector("nav")
        page.goto(f"{site.url}/#/{name}?{urlencode(query)}")

    return visit
