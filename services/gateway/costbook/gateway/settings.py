"""What the operator tells the gateway, in its environment."""

import os
import re
from dataclasses import replace

from pydantic import (
    BaseModel,
    ConfigDict,
    HttpUrl,
    NonNegativeFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from costbook.core.errors import InvalidInputError
from costbook.core.exchange.providers import provider_at
from costbook.gateway.proxy.bodies import MAX_BODY_BYTES, MAX_TENANT_BYTES
from costbook.gateway.proxy.upstream import Api, Upstream
from costbook.gateway.proxy.usual import USUAL
from costbook.wire.gateway_keys import TOKEN_PREFIX

_VARIABLES = "COSTBOOK_GATEWAY_"


class UpstreamSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    url: HttpUrl | None = None
    key: SecretStr | None = None
    api: Api | None = None
    provider: str | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_VARIABLES, env_nested_delimiter="__", env_ignore_empty=True
    )

    upstreams: dict[str, UpstreamSettings] = {}
    max_body_bytes: PositiveInt = MAX_BODY_BYTES
    max_tenant_bytes: PositiveInt = MAX_TENANT_BYTES
    stop_seconds: NonNegativeFloat = 20
    allow: str = ""  # further fields and kinds of tool that a body may have, with commas

    def named_upstreams(self) -> list[Upstream]:
        usual = {name: UpstreamSettings() for name in USUAL if _default_upstream(name).key}
        return [_upstream(name, given) for name, given in (usual | self.upstreams).items()]


def read_settings() -> Settings:
    """An error names the variable and never its value, which may be a key."""
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        name = "__".join(map(str, first["loc"])).upper()
        raise InvalidInputError(f"{_VARIABLES}{name}: {first['msg']}") from None
    except SettingsError:
        raise InvalidInputError(f"{_VARIABLES}UPSTREAMS: must be a JSON object") from None


def _default_upstream(name: str) -> Upstream:
    """What the usual variables say. Their key may be another seller's, so its address comes too."""
    if (usual := USUAL.get(name)) is None:
        return Upstream(name, "", "openai", name)
    for variable in usual.key_variables:
        # A shell that calls the gateway has a Costbook token there, which no provider may get.
        if (key := os.environ.get(variable)) and not key.startswith(TOKEN_PREFIX):
            url = os.environ.get(usual.url_variable) or usual.upstream.url
            return replace(usual.upstream, url=url, key=key)
    return usual.upstream


def _upstream(name: str, given: UpstreamSettings) -> Upstream:
    variable, default = f"{_VARIABLES}UPSTREAMS__{name.upper()}", _default_upstream(name)
    if given.key and name in USUAL:
        default = USUAL[name].upstream
    url = str(given.url or default.url).rstrip("/")
    key = (given.key.get_secret_value() if given.key else default.key).strip()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise InvalidInputError(f"{variable}: a name has only letters, digits, - and _")
    if not re.fullmatch(r"https?://[^?#@]+", url):
        raise InvalidInputError(f"{variable}__URL: give an address with no login and no query")
    if not (key.isascii() and key.isprintable()):
        raise InvalidInputError(f"the key of the upstream {name} has a character that no key has")
    provider = given.provider or provider_at(url.split("/")[2])[0] or default.provider
    return Upstream(name, url, given.api or default.api, provider, key)
