import pytest

from costbook.store import database
from tests.finance.books import Books
from tests.support import servers
from tests.support.stack import Stack


@pytest.fixture
async def books(idle_stack):
    async with database.connect(idle_stack.database_url) as db:
        yield Books(db, idle_stack)


@pytest.fixture
async def other_books(postgres, template_database, private_folder, nats):
    with servers.database(postgres, template_database) as name:
        async with database.connect(postgres.url(name)) as db:
            yield Books(db, Stack(private_folder, postgres.url(name), nats))
