"""Which copy of the catalogue is used, and how old it is."""

import json
from datetime import UTC, date, datetime, timedelta

import msgspec
import pytest

from costbook.core.errors import InvalidInputError
from costbook.core.pricing.editions import (
    OLD_AFTER_DAYS,
    RefreshedCopy,
    catalogue_age,
    copy_in_force,
    edition_of,
    installed_edition,
    refreshed_copy,
)
from costbook.core.pricing.feed import read_catalogue
from tests.support.feeds import feed

INSTALLED = installed_edition()
DAY = timedelta(days=1)


def providers(checked_on):
    return read_catalogue(json.dumps(feed(checked_on)).encode())


def stored(checked_on, **more):
    copy = RefreshedCopy(providers(checked_on), edition_of(providers(checked_on)), **more)
    return json.loads(msgspec.json.encode(copy))


def test_the_installed_catalogue_tells_its_date():
    assert date(2026, 12, 1) < INSTALLED.noted_on <= datetime.now(UTC).date()


def test_a_day_that_is_announced_or_impossible_does_not_date_a_copy():
    notes = "2026-03-04. Checked 2026-13-45. Prices double on 2031-01-01"
    assert edition_of(providers(notes)) == (date(2026, 3, 4), 1)


def test_the_newer_copy_wins_even_if_an_earlier_release_stored_it():
    for form in (stored, providers):
        assert copy_in_force(form(INSTALLED.noted_on + DAY)).edition.models == 1
        assert copy_in_force(form(INSTALLED.noted_on - DAY)) is None


def test_a_forced_copy_stands_until_an_upgrade_brings_another():
    assert copy_in_force(stored("2020-01-01", forced_over=INSTALLED))
    earlier = INSTALLED._replace(noted_on=INSTALLED.noted_on - DAY)
    assert copy_in_force(stored("2020-01-01", forced_over=earlier)) is None


def test_an_older_feed_is_refused_but_the_publisher_may_drop_models():
    today, later = INSTALLED.noted_on, INSTALLED.noted_on + DAY
    current = refreshed_copy(providers(later + DAY), None, None, force=False)
    for checked_on, here, downloaded_on in (
        (today, None, None),
        (today - DAY, None, today),
        (later, current, None),
    ):
        with pytest.raises(InvalidInputError, match="is older than the one here"):
            refreshed_copy(providers(checked_on), here, downloaded_on, force=False)
    copy = refreshed_copy(providers(today), None, today, force=False)
    assert copy_in_force(msgspec.to_builtins(copy)) == copy


def test_age():
    last_fresh = INSTALLED.noted_on + OLD_AFTER_DAYS * DAY
    assert not catalogue_age(None, last_fresh).old
    assert catalogue_age(None, last_fresh + DAY).old
    downloaded = copy_in_force(stored(INSTALLED.noted_on + DAY, downloaded_on=last_fresh))
    age = catalogue_age(downloaded, last_fresh + DAY)
    assert (age.source, age.days, age.old) == ("refreshed", 1, False)
    undated = catalogue_age(copy_in_force(stored(None, forced_over=INSTALLED)), last_fresh)
    assert (undated.as_of, undated.old) == (None, True)
