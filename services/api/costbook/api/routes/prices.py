"""Prices and discounts. No tenant may read them: even a model's name can reveal another tenant."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response

from costbook.api.access import OPERATORS, UNBOUND_VIEWERS
from costbook.api.bodies import documented_as
from costbook.api.dependencies import Auth, Cache, Reading
from costbook.api.paging import Number, Page, Paging
from costbook.api.repeats import IfMatch, Once
from costbook.api.routing import CheckedRoute
from costbook.api.structs import Encoded
from costbook.core.pricing.editions import CatalogueAge, catalogue_age
from costbook.core.pricing.forms import DiscountForm, PriceForm
from costbook.store.pricing import prices
from costbook.store.pricing.changes import PriceEditor, PricesApplied
from costbook.store.pricing.prices import ListedDiscount, ListedPrice

router = APIRouter(tags=["Prices"], route_class=CheckedRoute)

PriceFields = Annotated[dict[str, Any], documented_as(PriceForm)]
DiscountFields = Annotated[dict[str, Any], documented_as(DiscountForm)]
OneVersion = Annotated[
    str | None, Query(max_length=64, description="Only the version that starts then.")
]


async def _editor(
    auth: Auth,
    cache: Cache,
    once: Once,
    if_match: IfMatch,
    dry_run: Annotated[bool, Query(description="Answer, and change nothing.")] = False,
) -> PriceEditor:
    if dry_run:
        once.key = None  # it stays free for the change itself
    return PriceEditor(once.db, auth.token.actor, cache=cache, dry_run=dry_run, if_match=if_match)


Editor = Annotated[PriceEditor, Depends(_editor)]


@router.get("/v1/prices", dependencies=[UNBOUND_VIEWERS])
async def list_prices(
    pager: Paging,
    cache: Cache,
    db: Reading,
    search: Annotated[str, Query(max_length=512)] = "",
    source: Literal["operator", "catalogue", "self-hosted"] | None = None,
) -> Encoded[Page[ListedPrice]]:
    """Your own first, and then the catalogue's."""
    offset = pager.position(Number, 0)
    found = await prices.list_prices(
        db, search=search, source=source, offset=offset, limit=pager.to_fetch, cache=cache
    )
    return pager.page(found, lambda _: offset + pager.limit)


@router.get("/v1/prices/{model}", dependencies=[UNBOUND_VIEWERS])
async def read_price(
    model: str, cache: Cache, db: Reading, response: Response
) -> Encoded[ListedPrice]:
    """The price that a call to this model gets now."""
    listed = await prices.find_price(db, model, cache=cache)
    response.headers["ETag"] = f'"{listed.etag}"'
    return listed


@router.put("/v1/prices/{model}", dependencies=[OPERATORS])
async def set_price(
    editor: Editor,
    once: Once,
    model: str,
    body: PriceFields,
    replace: Annotated[bool, Query(description="Drop every rate that is not given.")] = False,
) -> Encoded[PricesApplied]:
    """The rates are laid over the price in force, and null drops one. Dated versions stay."""
    return await once.run(lambda: editor.set_price(model, body, replace=replace))


@router.delete("/v1/prices/{model}", dependencies=[OPERATORS])
async def delete_price(
    editor: Editor, once: Once, model: str, effective_from: OneVersion = None
) -> Encoded[PricesApplied]:
    """The model falls back to the catalogue."""
    return await once.run(lambda: editor.delete("price", model, effective_from))


@router.get("/v1/catalogue", dependencies=[UNBOUND_VIEWERS])
async def read_catalogue_age(cache: Cache, db: Reading) -> Encoded[CatalogueAge]:
    """Which copy of the catalogue is in force, and how old it is."""
    return catalogue_age((await cache.refresh(db)).catalogue, datetime.now(UTC).date())


@router.get("/v1/discounts", dependencies=[UNBOUND_VIEWERS])
async def list_discounts(pager: Paging, cache: Cache, db: Reading) -> Encoded[Page[ListedDiscount]]:
    offset = pager.position(Number, 0)
    found = (await prices.list_discounts(db, cache))[offset:][: pager.to_fetch]
    return pager.page(found, lambda _: offset + pager.limit)


@router.put("/v1/discounts/{name}", dependencies=[OPERATORS])
async def set_discount(
    editor: Editor, once: Once, name: str, body: DiscountFields
) -> Encoded[PricesApplied]:
    """Adds a version to the discount on a provider or a model."""
    return await once.run(lambda: editor.set_discount(name, body))


@router.delete("/v1/discounts/{name}", dependencies=[OPERATORS])
async def delete_discount(
    editor: Editor, once: Once, name: str, effective_from: OneVersion = None
) -> Encoded[PricesApplied]:
    """As if it had never been. To end a discount, set it to 0."""
    return await once.run(lambda: editor.delete("discount", name, effective_from))
