"""What the operator tells the gateway, in its environment."""

import os
import re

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
from costbook.gateway.proxy.handler import MAX_BODY_BYTES
from costbook.gateway.proxy.upstream import Api, Upstream
from costbook.store.tokens import PREFIX

_VARIABLES = "COSTBOOK_GATEWAY_"
# Each needs only its provider's usual variable, the first of these that is set.
_USUAL = {
    "openai": (
        Upstream("openai", "https://api.openai.com", "openai", "openai"),
        ["OPENAI_API_KEY"],
    ),
    "anthropic": (
        Upstream("anthropic", "https://api.anthropic.com", "anthropic", "anthropic"),
        ["ANTHROPIC_API_KEY"],
    ),
    "gemini": (
        Upstream("gemini", "https://generativelanguage.googleapis.com", "gemini", "google"),
        ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    ),
}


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
    stop_seconds: NonNegativeFloat = 20
    allow: str = ""  # further fields and kinds of tool that a body may have, with commas

    def named_upstreams(self) -> list[Upstream]:
        usual = {name: UpstreamSettings() for name in _USUAL if _usual_key(name)}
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


def _usual_key(name: str) -> str:
    """A shell that calls the gateway has a Costbook token in these, which no provider may get."""
    keys = (os.environ.get(variable, "") for variable in _USUAL[name][1]) if name in _USUAL else ()
    return next((key for key in keys if key and not key.startswith(PREFIX)), "")


def _upstream(name: str, given: UpstreamSettings) -> Upstream:
    variable = f"{_VARIABLES}UPSTREAMS__{name.upper()}"
    usual = _USUAL[name][0] if name in _USUAL else Upstream(name, "", "openai", name)
    url = str(given.url or usual.url).rstrip("/")
    key = (given.key.get_secret_value() if given.key else _usual_key(name)).strip()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise InvalidInputError(f"{variable}: a name has only letters, digits, - and _")
    if not re.fullmatch(r"[^?#@]+", url):
        raise InvalidInputError(f"{variable}__URL: give an address with no login and no query")
    if not (key.isascii() and key.isprintable()):
        raise InvalidInputError(f"the key of the upstream {name} has a character that no key has")
    provider = given.provider or provider_at(url.split("/")[2])[0] or usual.provider
    return Upstream(name, url, given.api or usual.api, provider, key)
