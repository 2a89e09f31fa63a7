"""The gateway's tests are judged by the stand-in provider's own bill and traffic."""

import os

import pytest

pytest.register_assert_rewrite("tests.services.gateway.site")

from tests.services.gateway.site import Site  # noqa: E402
from tests.support.provider import OFFLINE, Provider  # noqa: E402

os.environ |= OFFLINE


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def site(idle_stack, provider):
    """A ledger, an enforcer and a gateway, with a key for the tenant acme and no budgets."""
    with Site(idle_stack, provider) as site:
        yield site
        assert not any("unexpected failure" in each.log() for each in idle_stack.processes)
