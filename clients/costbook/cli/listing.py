"""Options and output that operators' commands share."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from costbook.cli.session import console, shown

Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant's.")]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to show at most.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with amounts as strings.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and stop.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also replace what was set by command or the API.")
]


def say(text: str) -> None:
    typer.echo(shown(text))


def print_json(value: Any) -> None:
    import msgspec

    from costbook.wire.codec import encode

    typer.echo(msgspec.json.format(encode(value)))


def print_rows(
    headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str, limit: int | None = None
) -> None:
    """Columns that are never cut short, so that an id can be copied."""
    from rich.cells import cell_len

    lines = [[shown(str(cell or "")) for cell in row] for row in (headers, *rows)]
    if len(lines) == 1:
        return say(empty)
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    texts = [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(line, widths, strict=True)).rstrip()
        for line in lines
    ]
    console().print(texts[0], style="bold", soft_wrap=True)
    typer.echo("\n".join(texts[1:]))
    if len(lines) - 1 == limit:
        typer.echo("There may be more; --limit shows them.", err=True)


def when(instant: datetime | None) -> str:
    return f"{instant.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if instant else ""
