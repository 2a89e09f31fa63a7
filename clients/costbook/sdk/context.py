"""What the running code is inside of. It follows into the tasks that the code starts."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Unpack

from costbook.sdk.fields import Who, merged

if TYPE_CHECKING:
    from costbook.sdk.call import Call
    from costbook.sdk.run import BaseRun

# Set back to the outer value rather than reset, as a generator may end in another context.
RUN: ContextVar["BaseRun | None"] = ContextVar("costbook_run", default=None)
CALL: ContextVar["Call | None"] = ContextVar("costbook_call", default=None)
FIELDS: ContextVar[dict[str, Any] | None] = ContextVar("costbook_fields", default=None)
_LENT: ContextVar["BaseRun | None"] = ContextVar("costbook_lent", default=None)

Surroundings = tuple["BaseRun | None", "Call | None", dict[str, Any] | None]
OUTSIDE: Surroundings = (None, None, None)


def current_run() -> "BaseRun | None":
    """The innermost run."""
    run = RUN.get()
    return None if run and not run.is_open and run is _LENT.get() else run


def current_call() -> "Call | None":
    """The innermost call that is still open."""
    call = CALL.get()
    return call if call and not call.closed else None


def attributed(**fields: Unpack[Who]) -> contextlib.AbstractContextManager[None]:
    """Give these attributes to every call and record inside the block."""
    return _adding(dict(fields))


def cleanup() -> contextlib.AbstractContextManager[None]:
    """Work inside the block is never refused or aborted, and is recorded in full."""
    return _adding({"cleanup": True})


def inherited(fields: dict[str, Any]) -> dict[str, Any]:
    """A spender's attributes, with those of the blocks that we are inside."""
    extra = FIELDS.get()
    return merged(fields, extra) if extra else fields


def surroundings() -> Surroundings:
    return current_run(), CALL.get(), FIELDS.get()


@contextlib.contextmanager
def inside(given: Surroundings) -> Iterator[None]:
    run, call, fields = RUN.set(given[0]), CALL.set(given[1]), FIELDS.set(given[2])
    try:
        yield
    finally:
        RUN.reset(run)
        CALL.reset(call)
        FIELDS.reset(fields)


def lend(run: "BaseRun") -> None:
    """To a new thread, and only while the run is open: the thread may go on to serve others."""
    RUN.set(run)
    _LENT.set(run)


@contextlib.contextmanager
def _adding(fields: dict[str, Any]) -> Iterator[None]:
    outer = FIELDS.get()
    FIELDS.set(merged(outer or {}, fields))
    try:
        yield
    finally:
        FIELDS.set(outer)
