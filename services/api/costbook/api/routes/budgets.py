"""Budgets, the amounts of single keys, and how they stand."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from pydantic import AwareDatetime

from costbook.api.access import OPERATORS, VIEWERS
from costbook.api.bodies import documented_as
from costbook.api.dependencies import Auth, Cache, Reading, Tenant
from costbook.api.paging import Limit, Page, Paging
from costbook.api.problems import forbidden
from costbook.api.repeats import IfMatch, Once
from costbook.api.routing import CheckedRoute
from costbook.api.structs import Encoded
from costbook.core.attributes import MAX_TAG_VALUE_LENGTH
from costbook.core.budgets.forms import BudgetForm, KeyForm, PolicyForm
from costbook.core.budgets.model import RUN_LIMIT
from costbook.core.errors import NotFoundError
from costbook.core.text import quoted
from costbook.store.budgets import listing
from costbook.store.budgets.edits import Editor
from costbook.store.budgets.listing import ListedBudget, ListedKey, Listing
from costbook.store.budgets.plans import Applied
from costbook.store.database import Database
from costbook.store.reports import past, status
from costbook.store.reports.status import Status

router = APIRouter(tags=["Budgets"], route_class=CheckedRoute)

BudgetFields = Annotated[dict[str, Any], documented_as(BudgetForm)]
KeyFields = Annotated[dict[str, Any], documented_as(KeyForm)]
PolicyFields = Annotated[dict[str, Any], documented_as(PolicyForm)]
Text = Annotated[str | None, Query(min_length=1, max_length=MAX_TAG_VALUE_LENGTH)]


async def _editor(auth: Auth, cache: Cache, once: Once, if_match: IfMatch) -> Editor:
    return Editor(once.db, auth.token.actor, cache=cache, if_match=if_match)


Editing = Annotated[Editor, Depends(_editor)]


async def _visible_budget(auth: Auth, db: Database, name: str) -> ListedBudget:
    # The store's own error would suggest a similar name, which may be another tenant's.
    for listed in (await list_budgets(auth.token.tenant, auth.backend.cache, db)).budgets:
        if listed.name == name:
            return listed
    raise NotFoundError(f"there is no budget {quoted(name)}")


@router.get("/v1/status", dependencies=[VIEWERS])
async def read_status(
    auth: Auth,
    tenant: Tenant,
    cache: Cache,
    db: Reading,
    budget: Text = None,
    key: Text = None,
    limit: Limit = 10,
    at: Annotated[AwareDatetime | None, Query(description="As things stood then.")] = None,
) -> Encoded[Status]:
    """Each budget's fullest counters in the current period, and what needs attention."""
    if at is not None:
        if auth.token.tenant is not None:
            raise forbidden("`at` reads the whole log, so it needs a token that has no tenant")
        return await past.status_at(db, at, tenant=tenant, budget=budget, key=key, limit=limit)
    if budget is not None and budget != RUN_LIMIT:
        await _visible_budget(auth, db, budget)
    found = await status.status(db, tenant=tenant, budget=budget, key=key, limit=limit, cache=cache)
    seen = [each for each in found.approvals if auth.visibility.sees(each.approval.state)]
    found.attention.pending_approvals -= len(found.approvals) - len(seen)
    found.approvals = seen
    return found


@router.get("/v1/budgets", dependencies=[VIEWERS])
async def list_budgets(tenant: Tenant, cache: Cache, db: Reading) -> Encoded[Listing]:
    """With a tenant, only those that have counters of its own."""
    return await listing.list_budgets(db, tenant=tenant, cache=cache)


@router.get("/v1/budgets/{name}", dependencies=[VIEWERS])
async def read_budget(
    auth: Auth, name: str, db: Reading, response: Response
) -> Encoded[ListedBudget]:
    listed = await _visible_budget(auth, db, name)
    response.headers["ETag"] = f'"{listed.etag}"'
    return listed


@router.put("/v1/budgets/{name}", dependencies=[OPERATORS])
async def set_budget(
    name: str, body: BudgetFields, editor: Editing, once: Once
) -> Encoded[Applied]:
    """Create or replace a budget. The fields are those of a budgets file."""
    return await once.run(lambda: editor.set_budget(name, body))


@router.patch("/v1/budgets/{name}", dependencies=[OPERATORS])
async def change_budget(
    auth: Auth, name: str, body: BudgetFields, editor: Editing, once: Once
) -> Encoded[Applied]:
    """Fields that are not given stay, and null takes one away."""

    async def change(db: Database) -> Applied:
        await _visible_budget(auth, db, name)
        return await editor.set_budget(name, body, merge=True)

    return await once(change)


@router.delete("/v1/budgets/{name}", dependencies=[OPERATORS])
async def delete_budget(name: str, editor: Editing, once: Once) -> Encoded[Applied]:
    return await once.run(lambda: editor.delete_budget(name))


@router.get("/v1/budgets/{name}/keys", dependencies=[VIEWERS])
async def list_keys(
    auth: Auth, name: str, tenant: Tenant, pager: Paging, cache: Cache, db: Reading
) -> Encoded[Page[ListedKey]]:
    """The keys that have amounts of their own."""
    after = pager.position(tuple[str, str], ("", ""))
    await _visible_budget(auth, db, name)
    found = await listing.list_keys(
        db, name, tenant=tenant, after=after, limit=pager.to_fetch, cache=cache
    )
    return pager.page(found, lambda each: (each.tenant, each.key))


@router.put("/v1/budgets/{name}/keys/{key}", dependencies=[OPERATORS])
async def set_key(
    name: str, key: str, body: KeyFields, tenant: Tenant, editor: Editing, once: Once
) -> Encoded[Applied]:
    """Give one key, such as a tenant on a larger plan, amounts of its own."""
    return await once.run(lambda: editor.set_key(name, key, body, tenant=tenant))


@router.delete("/v1/budgets/{name}/keys/{key}", dependencies=[OPERATORS])
async def delete_key(
    name: str, key: str, tenant: Tenant, editor: Editing, once: Once
) -> Encoded[Applied]:
    return await once.run(lambda: editor.delete_key(name, key, tenant=tenant))


@router.patch("/v1/policy", dependencies=[OPERATORS])
async def change_policy(body: PolicyFields, editor: Editing, once: Once) -> Encoded[Applied]:
    """The attributes that every call must have, and the scopes that may go without a cap."""
    return await once.run(lambda: editor.set_policy(body))
