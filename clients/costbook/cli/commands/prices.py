"""Operators' prices, and the catalogue."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from costbook.cli.differences import describe, flatten, print_applied
from costbook.cli.files import read_file
from costbook.cli.form_options import form_options
from costbook.cli.options import AsJson, DryRun, Limit, Overwrite
from costbook.cli.output import Table, print_json, say
from costbook.cli.session import actor, with_database
from costbook.core.errors import InvalidInputError, UnavailableError
from costbook.core.pricing.feed import CATALOGUE_URL, MAX_CATALOGUE_BYTES
from costbook.core.pricing.file import read_prices
from costbook.core.pricing.forms import PriceForm
from costbook.store.pricing import prices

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
        say("The name matches only loosely, so its calls are recorded as estimates.")
    rates = flatten(found.rates)
    table = Table(list(rates))
    table.column("Rate", lambda rate: rate)
    table.column("Value", lambda rate: rates[rate])
    table.print()
    for version in found.versions if len(found.versions) > 1 else ():
        say(f"Version: {describe(version)}")


@group.command("set")
@form_options(PriceForm)
def set_(
    name: Model,
    rate: Annotated[
        list[str] | None, typer.Option(metavar="NAME=USD", help="Any other rate; repeatable.")
    ] = None,
    service_tier: Annotated[
        str | None, typer.Option(help="Set only this tier's rates, such as batch or priority.")
    ] = None,
    **fields: Any,
) -> None:
    """Set a model's whole price, in place of the catalogue's. Stored events never change."""
    for each in rate or ():
        field, _, value = each.partition("=")
        fields[field.strip().replace("-", "_")] = value
    print_applied(
        with_database(
            prices.set_price, name, fields, actor=actor(), service_tier=service_tier, source="cli"
        )
    )


@group.command()
def delete(name: Model) -> None:
    """Remove a price that was set here; the model falls back to the catalogue."""
    print_applied(with_database(prices.delete_price, name, actor=actor(), source="cli"))


@group.command()
def apply(file: File, dry_run: DryRun = False, overwrite: Overwrite = False) -> None:
    """Make the prices set here what FILE says, and show what changes."""
    entries = read_prices(read_file(file))
    applied = with_database(
        prices.apply, entries, actor=actor(), dry_run=dry_run, overwrite=overwrite
    )
    print_applied(applied, dry_run=dry_run)


@group.command()
def refresh(
    url: Annotated[str | None, typer.Option(help="A mirror of genai-prices' feed.")] = None,
    file: Annotated[Path | None, typer.Option(help="A saved copy of the feed.")] = None,
    installed: Annotated[
        bool, typer.Option("--installed", help="Go back to the installed package's catalogue.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Download the public catalogue of prices. No other command reaches it."""
    if (url is not None) + (file is not None) + installed > 1:
        raise InvalidInputError("give only one of --url, --file and --installed")
    data = None
    if not installed:
        data = read_file(file) if file else _download(CATALOGUE_URL if url is None else url)
    change = with_database(
        prices.replace_catalogue, data, actor=actor(), dry_run=dry_run, source="cli"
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
