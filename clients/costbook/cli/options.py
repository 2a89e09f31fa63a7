"""Options that several commands share."""

from typing import Annotated, Literal

import typer

from costbook.core.budgets.etags import read_etag
from costbook.core.faults import field


def _etag(text: str | None) -> str | None:
    with field("--if-match"):
        return None if text is None else read_etag(text)


Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant's.")]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to show at most.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with amounts as strings.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and stop.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also replace what was set by command or the API.")
]
IfMatch = Annotated[
    str | None,
    typer.Option(
        metavar="ETAG",
        callback=_etag,
        help="Fail if it has changed since it was listed with this etag; none if it must be new.",
    ),
]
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
