"""Operators' prices and discounts, and the catalogue."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from costbook.cli.differences import describe, print_applied
from costbook.cli.files import read_file
from costbook.cli.form_options import form_options
from costbook.cli.options import AsJson, DryRun, IfMatch, Limit, Overwrite
from costbook.cli.output import Table, print_json, say
from costbook.cli.previews import print_previews, print_warnings
from costbook.cli.session import actor, with_database
from costbook.core import values
from costbook.core.errors import InvalidInputError, UnavailableError
from costbook.core.money import plain
from costbook.core.pricing.discounts import Discount
from costbook.core.pricing.feed import CATALOGUE_URL, MAX_CATALOGUE_BYTES
from costbook.core.pricing.file import read_prices
from costbook.core.pricing.forms import PriceForm
from costbook.core.pricing.preview import every_rate
from costbook.core.pricing.price import Price
from costbook.core.pricing.versions import written_start
from costbook.store.pricing import prices
from costbook.store.pricing.catalogue import replace_catalogue
from costbook.store.pricing.changes import EntryKind, PriceEditor, PricesApplied

group = typer.Typer()

Model = Annotated[str, typer.Argument(metavar="MODEL", help="Such as openai:gpt-4.1.")]
File = Annotated[Path, typer.Argument(help="A prices file, in TOML; - is standard input.")]

_DOWNLOAD_SECONDS = 60
_MAX_NAMED = 20


@group.command("list")
def list_(
    search: Annotated[str, typer.Argument(help="Part of a name.")] = "",
    own: Annotated[bool, typer.Option("--own", help="Only the prices set here.")] = False,
    limit: Limit = 10_000,
    as_json: AsJson = False,
) -> None:
    """List prices in dollars for a million tokens: those set here, then the catalogue's."""
    source = "operator" if own else None
    found = with_database(prices.list_prices, search=search, source=source, limit=limit)
    table = Table(found, "No price matches.", limit)
    table.column("Model", lambda each: each.alias or each.name)
    table.column("Input", lambda each: each.rates.get("input_per_1m"))
    table.column("Cache read", lambda each: each.rates.get("cache_read_per_1m"))
    table.column("Output", lambda each: each.rates.get("output_per_1m"))
    if any(each.percent_off for each in found):
        table.column("Less", lambda each: _percent(each.percent_off) if each.percent_off else "")
    table.column("Source", lambda each: f"alias of {each.name}" if each.alias else each.source)
    table.column("", lambda each: "" if each.rates else "not in force")
    table.print(as_json)


@group.command()
def show(
    name: Model,
    at: Annotated[datetime | None, typer.Option(help="In UTC. By default, now.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the rates that a call to MODEL gets, and where they come from."""
    instant = at.replace(tzinfo=UTC) if at else None
    found = with_database(prices.find_price, name, at=instant)
    if as_json:
        return print_json(found)
    say(f"{found.source} {found.name}" + (f" (alias {found.alias})" if found.alias else ""))
    if not found.exact:
        say("This may not be its price at this seller, so its calls are booked as estimates.")
    rates = every_rate(Price(**found.rates))
    table = Table(list(rates))
    table.column("Rate", str)
    table.column("USD", rates.get)
    if found.discount:
        say(f"Less {_percent(found.percent_off)}, by the discount on {found.discount}.")
        discount = Discount(found.discount, found.percent_off)
        table.column("Net", lambda rate: discount.off(rates[rate]))
    table.print()
    if seconds := found.rates.get("minimum_audio_seconds"):
        say(f"Audio is charged for at least {seconds} seconds.")
    for version in found.versions if len(found.versions) > 1 else ():
        say(f"Version: {describe(version)}")
    if found.versions:
        say(f"Etag: {found.etag}")


@group.command("set")
@form_options(PriceForm)
def set_(
    name: Model,
    rate: Annotated[
        list[str] | None, typer.Option(metavar="NAME=USD", help="Any other rate; repeatable.")
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A rate, tiers or service_tiers to take out; repeatable."
        ),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop every rate that is not given here.")
    ] = False,
    service_tier: Annotated[
        str | None, typer.Option(help="Set only this tier's rates, such as batch or priority.")
    ] = None,
    if_match: IfMatch = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Set some of a model's rates, and show the whole result. Stored events never change."""
    fields: dict[str, Any] = {_field(each): None for each in drop or ()}
    fields |= {field: value for field, value in options.items() if value is not None}
    fields |= {_field(field): value for field, value in values.pairs(rate).items()}
    _change(
        lambda editor: editor.set_price(name, fields, service_tier=service_tier, replace=replace),
        dry_run,
        as_json,
        if_match,
    )


@group.command()
def discount(
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="A provider or a model: anthropic, openai:gpt-4.1."),
    ],
    percent_off: Annotated[str, typer.Argument(metavar="PERCENT", help="Such as 15; 0 ends it.")],
    effective_from: Annotated[
        str | None, typer.Option(metavar="DATE", help="Earlier calls are left as they were.")
    ] = None,
    if_match: IfMatch = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Take a percentage off every rate of a provider or a model, whatever its price."""
    fields = {"percent_off": percent_off, "effective_from": effective_from}
    _change(lambda editor: editor.set_discount(name, fields), dry_run, as_json, if_match)


@group.command()
def discounts(as_json: AsJson = False) -> None:
    """List the discounts, with a line for each version."""
    found = with_database(prices.list_discounts)
    if as_json:
        return print_json(found)
    lines = [(each, version) for each in found for version in each.versions]
    table = Table(lines, "No discount is set.")
    table.column("On", lambda line: line[0].name)
    table.column("Off", lambda line: f"{line[1]['percent_off']}%")
    table.column("From", lambda line: written_start(line[1]) or "always")
    table.column("Etag", lambda line: line[0].etag)
    table.print()


@group.command()
def delete(
    name: Model,
    discount: Annotated[
        bool, typer.Option("--discount", help="Its discount, and not its price.")
    ] = False,
    effective_from: Annotated[
        str | None, typer.Option(metavar="DATE", help="Only the version that starts then.")
    ] = None,
    if_match: IfMatch = None,
    dry_run: DryRun = False,
) -> None:
    """Remove a price that was set here, with its history; the catalogue's then applies."""
    kind: EntryKind = "discount" if discount else "price"
    _change(lambda editor: editor.delete(kind, name, effective_from), dry_run, if_match=if_match)


@group.command()
def apply(file: File, dry_run: DryRun = False, overwrite: Overwrite = False) -> None:
    """Make the prices and discounts set here what FILE says, and show what changes."""
    wanted = read_prices(read_file(file))
    _change(lambda editor: editor.apply(wanted, overwrite=overwrite), dry_run)


def _change(
    change: Callable[[PriceEditor], Awaitable[PricesApplied]],
    dry_run: bool,
    as_json: bool = False,
    if_match: str | None = None,
) -> None:
    """A person at a terminal is asked about any warnings first. A script is only told."""

    def attempt(dry_run: bool) -> PricesApplied:
        return with_database(
            lambda db: change(PriceEditor(db, actor(), "cli", dry_run=dry_run, if_match=if_match))
        )

    can_ask = sys.stdin.isatty() and sys.stdout.isatty() and not (dry_run or as_json)
    if can_ask and (proposed := attempt(dry_run=True)).warnings:
        print_previews(proposed)
        print_warnings(proposed)
        typer.confirm("Go ahead?", abort=True)
        if_match = proposed.etag_before  # they agreed to what they were shown
        return print_applied(attempt(dry_run=False))
    applied = attempt(dry_run)
    if as_json:
        print_json(applied)
    else:
        print_previews(applied)
        print_applied(applied, dry_run=dry_run)
    print_warnings(applied)


def _field(typed: str) -> str:
    return typed.strip().replace("-", "_")


def _percent(percent: Decimal) -> str:
    return f"{plain(percent)}%"


@group.command()
def refresh(
    url: Annotated[str | None, typer.Option(help="A mirror of genai-prices' feed.")] = None,
    file: Annotated[Path | None, typer.Option(help="A saved copy of the feed.")] = None,
    installed: Annotated[
        bool, typer.Option("--installed", help="Go back to the installed package's catalogue.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Use it even if it is older.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Download the public catalogue of prices. No other command reaches it."""
    if (url is not None) + (file is not None) + installed > 1:
        raise InvalidInputError("give only one of --url, --file and --installed")
    data = None
    if not installed:
        data = read_file(file) if file else _download(CATALOGUE_URL if url is None else url)
    change = with_database(
        replace_catalogue,
        data,
        actor=actor(),
        from_publisher=url is None and file is None,
        force=force,
        dry_run=dry_run,
        source="cli",
    )
    for word, names in asdict(change).items():
        some = ", ".join(names[:_MAX_NAMED]) + ", ..." * (len(names) > _MAX_NAMED)
        say(f"{len(names):,} {word}{some and ': '}{some}")
    say("Nothing was changed." if dry_run else "This catalogue is now in force.")


def _download(url: str) -> bytes:
    import httpx  # only this command uses it

    async def fetch() -> bytes:
        data = bytearray()
        async with (
            asyncio.timeout(_DOWNLOAD_SECONDS),
            httpx.AsyncClient(timeout=None, follow_redirects=True) as client,
            client.stream("GET", url) as response,
        ):
            if not response.is_success:
                raise UnavailableError(f"the catalogue's server answered {response.status_code}")
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MAX_CATALOGUE_BYTES:
                    break  # the reader refuses it
        return bytes(data)

    try:
        return asyncio.run(fetch())
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        reason = str(error) or type(error).__name__
        raise UnavailableError(f"the catalogue could not be downloaded: {reason}") from None
