from pathlib import Path

import pytest

from tests.sdk.metering.conftest import provider  # noqa: F401


@pytest.fixture(autouse=True)
def npm_packages():
    if not Path(__file__).with_name("node_modules").is_dir():
        pytest.fail("the npm packages are not installed; scripts/test installs them")
