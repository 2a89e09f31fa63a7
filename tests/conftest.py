"""Real servers and services for tests. Each pytest process has its own, on free ports."""

import os
import shutil
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from costbook.cli.demo import midnight  # noqa: E402
from tests.support import ports, servers  # noqa: E402
from tests.support.stack import Stack  # noqa: E402

_LOG_TAIL_CHARACTERS = 6000


@pytest.fixture(scope="session", autouse=True)
def session_folder():
    """Hides the user's own settings, data and spool, from fixtures of every scope."""
    # Not pytest's folder, whose path is too long for a Unix socket.
    folder = Path(tempfile.mkdtemp(prefix="costbook-test-"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("COSTBOOK_")]:
            patch.delenv(name)
        # With these, a gateway that a test starts would be in front of a real provider.
        for provider in ("OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE"):
            patch.delenv(f"{provider}_API_KEY", raising=False)
        patch.setenv("COSTBOOK_DATA_DIR", str(folder / "data"))
        patch.setenv("COSTBOOK_SPOOL_DIR", str(folder / "spool"))
        yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def private_folder(session_folder):
    """A data folder and a spool for this test alone."""
    folder = Path(tempfile.mkdtemp(dir=session_folder))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COSTBOOK_DATA_DIR", str(folder / "data"))
        patch.setenv("COSTBOOK_SPOOL_DIR", str(folder / "spool"))
        yield folder


@pytest.fixture(autouse=True)
def within_one_day():
    time.sleep(midnight.wait_seconds(datetime.now(UTC), 45))


@pytest.fixture(autouse=True)
def private_ports():
    with ports.given_back():
        yield


@pytest.fixture(scope="session")
def postgres(session_folder):
    """The server. A test may stop() or kill() it; it is started again afterwards."""
    with servers.postgres_server(session_folder) as server:
        yield server


@pytest.fixture(scope="session")
def template_database(postgres):
    from costbook.store.migrate import migrate

    with servers.database(postgres) as name:
        migrate(postgres.url(name))
        yield name


@pytest.fixture
def empty_database_url(postgres):
    """A new database with no schema."""
    with servers.database(postgres) as name:
        yield postgres.url(name)


@pytest.fixture
def database_url(postgres, template_database):
    """A new, migrated database."""
    with servers.database(postgres, template_database) as name:
        yield postgres.url(name)


@pytest.fixture
def nats(private_folder):
    """A new JetStream server: worker_url, service_url, stop(), kill(), start()."""
    with servers.nats_server(private_folder / "nats") as server:
        yield server


@pytest.fixture
def idle_stack(private_folder, database_url, nats, monkeypatch):
    """The servers, named in the environment, with no service started yet."""
    stack = Stack(private_folder, database_url, nats)
    for name, value in stack.env.items():
        monkeypatch.setenv(name, value)
    yield stack
    stack.close()


@pytest.fixture
def stack(idle_stack):
    """The servers, a ledger and an enforcer, all ready. There are no budgets yet."""
    for process in [idle_stack.start(service, wait=False) for service in ("ledger", "enforcer")]:
        process.wait_until_ready()
    return idle_stack


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the services' logs beside a failure."""
    report = yield
    stack = getattr(item, "funcargs", {}).get("idle_stack")
    if report.failed and stack and report.when != "teardown":
        for process in stack.processes:
            report.sections.append(
                (f"Log of {process.name}", process.log()[-_LOG_TAIL_CHARACTERS:])
            )
    return report
