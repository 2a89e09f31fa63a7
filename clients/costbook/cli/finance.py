"""Options and output that the finance commands share."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal

import typer

from costbook.cli.session import console, shown
from costbook.core.errors import InvalidInputError

if TYPE_CHECKING:
    from costbook.core.cells import Style
    from costbook.store.database import Database
    from costbook.store.selection import Selection

Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="From this time: 7d, 24h, 2026-12-01.")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to, and not including, this.")]
Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="What is booked in this month.")]
Where = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Such as model=gpt-4.1, tag:team=ml.")
]
Reason = Annotated[str, typer.Option(help="Why; it is kept in the log.")]
DateOrder = Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="How to read 01/02/2026.")]
DecimalMark = Annotated[Literal[".", ","] | None, typer.Option(help="How to read 1,234.")]
Encoding = Annotated[str, typer.Option(help="The file's, such as cp1252 or utf-16.")]


def pairs(given: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InvalidInputError(f"write {pair!r} as NAME=VALUE")
        if found.setdefault(name.strip(), value) != value:
            raise InvalidInputError(f"{name!r} is given twice")
    return found


async def selected(
    db: "Database",
    since: str | None,
    until: str | None,
    month: str | None,
    tenant: str | None,
    where: list[str] | None,
    timezone: str | None = None,
) -> "Selection":
    from costbook.core import values
    from costbook.core.spans import read_instant, read_month
    from costbook.store.selection import Selection

    zone = values.timezone(timezone) if timezone else await books_timezone(db)
    now = datetime.now(UTC)
    start, end = (None if t is None else read_instant(t, zone, now) for t in (since, until))
    if start and end and start >= end:
        raise InvalidInputError("--since must be before --until, which is itself left out")
    conditions = [*(where or ()), *([] if tenant is None else [f"tenant={tenant}"])]
    return Selection(start, end, None if month is None else read_month(month), pairs(conditions))


async def books_timezone(db: "Database") -> str:
    from costbook.store import summaries

    return (await summaries.folded(db)).timezone


def style_of(
    timezone: str | None, date_order: DateOrder, decimal_mark: DecimalMark, encoding: str
) -> "Style":
    from costbook.core import values
    from costbook.core.cells import Style

    return Style(timezone and values.timezone(timezone), date_order, decimal_mark, encoding)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """A file of any size, or standard input for "-"."""
    try:
        file = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    with file:
        yield file


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A private file that appears only when it is whole, or standard output for "-"."""
    try:
        if str(path) == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as file:
                yield file
        else:
            target = path.resolve()
            with tempfile.TemporaryDirectory(prefix=".costbook-", dir=target.parent) as folder:
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                    yield draft
                    draft.flush()
                    os.fsync(draft.fileno())
                os.replace(draft.name, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def progress_bar(doing: str, *, wanted: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Shown on a terminal only."""
    from rich.progress import Progress

    terminal = console(stderr=True)
    disable = not (wanted and terminal.is_terminal)
    with Progress(console=terminal, transient=True, disable=disable, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_figures(
    headers: Sequence[str], rows: Sequence[Sequence[str | int | Decimal | None]]
) -> None:
    """Numbers line up on the right, with every digit that they have."""
    from rich.cells import cell_len

    from costbook.core.money import plain

    columns = []
    for header, *cells in zip(headers, *rows, strict=True):
        amounts = [plain(cell) for cell in cells if isinstance(cell, Decimal)]
        places = max([2, *(len(amount.partition(".")[2]) for amount in amounts)])
        texts = [str(header)]
        for cell in cells:
            if isinstance(cell, Decimal | int):
                texts.append(f"{cell:,.{places}f}" if isinstance(cell, Decimal) else f"{cell:,}")
            else:
                texts.append("-" if cell is None else shown(cell))
        width = max(map(cell_len, texts))
        if any(isinstance(cell, Decimal | int) for cell in cells):
            columns.append([text.rjust(width) for text in texts])
        else:
            columns.append([text + " " * (width - cell_len(text)) for text in texts])
    first, *lines = ("  ".join(line).rstrip() for line in zip(*columns, strict=True))
    typer.secho(first, bold=True)
    typer.echo("\n".join(lines))
