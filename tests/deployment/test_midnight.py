from datetime import datetime

import pytest

from costbook.cli.demo.midnight import wait_seconds


@pytest.mark.parametrize(
    ("time", "seconds"), [("23:59:44", 0), ("23:59:45", 15), ("23:59:59.5", 0.5), ("00:00:00", 0)]
)
def test_the_demo_waits_only_if_the_day_would_end_during_it(time, seconds):
    assert wait_seconds(datetime.fromisoformat(f"2027-12-31T{time}Z"), 15) == seconds
