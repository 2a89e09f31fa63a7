"""What commands print. Users' text is shown as text."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import typer

from costbook.core.money import plain

if TYPE_CHECKING:
    from rich.console import Console


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, so that names are shown as they are; pass them through `shown`."""
    from rich.console import Console

    terminal = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not terminal.is_terminal:
        terminal.width = 200  # a pipe has no edge to wrap at
    return terminal


def shown(text: str) -> str:
    """A user's text, with nothing in it that a terminal would obey."""
    return text if text.isprintable() else repr(text)[1:-1]


def say(text: str) -> None:
    typer.echo(shown(text))


def print_json(value: Any) -> None:
    import msgspec

    from costbook.wire.codec import encode

    typer.echo(msgspec.json.format(encode(value)))


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    empty: str = "",
    limit: int | None = None,
) -> None:
    """Nothing is cut short or rounded, so that an id or an amount can be copied."""
    if not (rows := list(rows)):
        return say(empty) if empty else None
    columns = [_column(str(header), cells) for header, *cells in zip(headers, *rows, strict=True)]
    first, *lines = ("  ".join(line).rstrip() for line in zip(*columns, strict=True))
    typer.secho(first, bold=True)
    typer.echo("\n".join(lines))
    if len(rows) == limit:
        typer.echo("There may be more; --limit shows them.", err=True)


def _column(header: str, cells: Sequence[object]) -> list[str]:
    """Numbers line up on the right."""
    from rich.cells import cell_len

    amounts = [plain(cell) for cell in cells if isinstance(cell, Decimal)]
    places = max([2, *(len(amount.partition(".")[2]) for amount in amounts)])
    texts = [shown(header)]
    for cell in cells:
        if isinstance(cell, Decimal | int):
            texts.append(f"{cell:,.{places}f}" if isinstance(cell, Decimal) else f"{cell:,}")
        else:
            texts.append("-" if cell is None else shown(str(cell)))
    width = max(map(cell_len, texts))
    if any(isinstance(cell, Decimal | int) for cell in cells):
        return [text.rjust(width) for text in texts]
    return [text + " " * (width - cell_len(text)) for text in texts]


@contextlib.contextmanager
def progress_bar(doing: str, *, wanted: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Shown on a terminal only."""
    from rich.progress import Progress

    terminal = console(stderr=True)
    disable = not (wanted and terminal.is_terminal)
    with Progress(console=terminal, transient=True, disable=disable, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def when(instant: datetime | None) -> str:
    return f"{instant.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if instant else ""
