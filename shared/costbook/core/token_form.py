"""What an operator says of a new token, in a command or a request."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from costbook.core import values
from costbook.core.attributes import MAX_TAG_VALUE_LENGTH
from costbook.core.errors import InvalidInputError
from costbook.core.forms import Form, Name

NamedRole = Literal["admin", "worker", "viewer", "gateway"]
# What a gateway key may fix, besides its tenant, for all the calls that are made with it.
KEY_ATTRIBUTES = ("app", "user", "agent", "tags")
MAX_TAGS = 24  # A request may add as many, and an event takes 64.
_RESERVED_TAGS = "costbook."


def read_tags(given: Any) -> dict[str, str]:
    """An object, or text such as `team=ml,env=ci`."""
    if isinstance(given, str):
        given = values.pairs(word.strip() for word in values.words(given))
    if not isinstance(given, dict) or len(given) > MAX_TAGS:
        raise InvalidInputError(f"give at most {MAX_TAGS} tags, like team=ml,env=ci")
    tags = {values.name(name): values.name(given[name], MAX_TAG_VALUE_LENGTH) for name in given}
    if any(name.startswith(_RESERVED_TAGS) for name in tags):
        raise InvalidInputError(f"tags that start with {_RESERVED_TAGS!r} are Costbook's own")
    return tags


def _read_models(given: Any) -> list[str]:
    if not (models := [values.name(each).strip() for each in values.words(given)]):
        raise InvalidInputError("name at least one, or leave this out to allow any")
    return models


Tags = Annotated[dict[str, str], BeforeValidator(read_tags)]
Models = Annotated[list[str], BeforeValidator(_read_models)]


class TokenForm(Form):
    name: Annotated[Name, AfterValidator(values.label)]
    role: NamedRole
    tenant: Name | None = Field(None, description="Bind it to this tenant.")
    expires_in_days: Annotated[int, Field(strict=True, ge=1, le=3650)] | None = None
    app: Name | None = Field(None, description="A gateway key's calls are this app's.")
    user: Name | None = Field(None, description="A gateway key's calls are this user's.")
    agent: Name | None = Field(None, description="A gateway key's calls are this agent's.")
    tags: Tags | None = Field(None, description="For a gateway key's calls: team=ml,env=ci.")
    models: Models | None = Field(
        None, description="A gateway key may call only these: gpt-5,claude-haiku-*."
    )

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role == "gateway" and self.tenant is None:
            raise InvalidInputError("tenant: a gateway key must be bound to one")
        for name in (*KEY_ATTRIBUTES, "models"):
            if self.role != "gateway" and getattr(self, name) is not None:
                raise InvalidInputError(f"{name}: is only for the role gateway")
        return self
