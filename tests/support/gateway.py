"""`costbook gateway` as a real process, in front of a stand-in provider."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

from costbook.core.token_form import TokenForm
from costbook.store import database, tokens

PROVIDER_KEYS = {
    "openai": "sk-openai-s3cret-k3y1",
    "anthropic": "sk-ant-s3cret-k3y2",
    "gemini": "AIza-s3cret-k3y3",
}
_names = (f"key-{number}" for number in itertools.count(1))


def gateway_env(provider_url):
    """Every upstream is given an address here, so that no real provider can be called."""
    env = {}
    for name, key in PROVIDER_KEYS.items():
        env[f"{name.upper()}_API_KEY"] = key
        env[f"COSTBOOK_GATEWAY_UPSTREAMS__{name.upper()}__URL"] = provider_url
    return env


def start_gateway(stack, provider_url, env=None, **options):
    """One more replica. Its `url` is followed by /openai/v1, /anthropic or /gemini."""
    return stack.start("gateway", env=gateway_env(provider_url) | (env or {}), **options)


def new_key(stack, tenant="acme", role="gateway", **fields):
    """A token's secret. `fields` are those of `costbook tokens create`."""

    async def create():
        async with database.connect(stack.database_url) as db:
            return await tokens.create(db, form, actor="test")

    form = TokenForm.parse({"name": next(_names), "role": role, "tenant": tenant} | fields)
    with ThreadPoolExecutor(1) as thread:  # an async test's loop is already running in this one
        return thread.submit(asyncio.run, create()).result().secret
