"""Erasing a user or a tenant."""

from fastapi import APIRouter
from pydantic import Field

from costbook.api.access import OPERATORS
from costbook.api.bodies import Name, StrictBody
from costbook.api.dependencies import Auth
from costbook.api.repeats import Once
from costbook.api.routing import CheckedRoute
from costbook.api.structs import Encoded
from costbook.store.erasure import erase as erasure
from costbook.store.erasure.erase import Erased

router = APIRouter(tags=["Retention"], route_class=CheckedRoute)


class Erasure(StrictBody):
    tenant: Name
    user: Name | None = Field(description="Required. Null erases the whole tenant.")
    confirm: bool = Field(False, description="Without this, it only says what would change.")


# The names are in the body, since URLs get logged.
@router.post("/v1/erasures", dependencies=[OPERATORS])
async def erase(auth: Auth, body: Erasure, once: Once) -> Encoded[Erased]:
    """Replace their names with aliases, and remove their calls' tags. It cannot be undone."""
    if not body.confirm:
        return await erasure.preview(once.db, body.tenant, body.user)
    return await once(erasure.erase, body.tenant, body.user, actor=auth.token.actor)
