"""Upstreams as the operator names them. Nothing here starts a gateway or sends a request."""

import os

import pytest

from costbook.core.errors import InvalidInputError
from costbook.gateway.proxy.upstream import target_of
from costbook.gateway.settings import read_settings

UPSTREAMS = "COSTBOOK_GATEWAY_UPSTREAMS__"


@pytest.fixture
def upstreams(monkeypatch):
    def read(env):
        monkeypatch.setattr(os, "environ", env)
        try:
            return {each.name: each for each in read_settings().named_upstreams()}
        finally:
            monkeypatch.undo()

    return read


def test_a_usual_key_goes_only_to_the_address_that_it_is_for(upstreams):
    assert upstreams({"OPENAI_API_KEY": "cb_1", "ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}) == {}
    assert upstreams({"OPENAI_API_KEY": "sk-1"})["openai"].url == "https://api.openai.com"

    env = {"OPENAI_API_KEY": "sk-or-1", "OPENAI_BASE_URL": "https://openrouter.ai/api/v1"}
    found = upstreams(env)["openai"]
    assert (found.url, found.provider) == (env["OPENAI_BASE_URL"], "openrouter")
    found = upstreams(env | {f"{UPSTREAMS}OPENAI__KEY": "sk-2"})["openai"]
    assert (found.url, found.key) == ("https://api.openai.com", "sk-2")
    assert "sk-2" not in repr(found)


@pytest.mark.parametrize(
    ("url", "provider", "region"),
    [
        ("https://eu.api.openai.com", "openai", "eu"),
        ("https://api.groq.com/openai/v1/", "groq", None),
        ("https://acme.openai.azure.com/openai/v1", "azure", None),
        ("http://127.0.0.1:1/v1", "own", None),
    ],
)
def test_the_upstreams_address_tells_the_seller_and_no_header_does(
    upstreams, url, provider, region
):
    named = upstreams({f"{UPSTREAMS}OWN__URL": url})
    target = target_of(named, "POST", "/own/v1/chat/completions")
    route = target.route(target.url(""), {"user-agent": "AzureOpenAI/Python"})
    assert route.url == f"{url.removesuffix('/').removesuffix('/v1')}/v1/chat/completions"
    assert (route.format, route.provider, route.region) == ("chat", provider, region)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("OWN__KEY", "s3cret", "OWN__URL: give an address"),
        ("OWN__URL", "https://me:s3cret@example.com", "OWN__URL: give an address with no login"),
        ("OWN__URL", "s3cret", "OWN__URL: Input should be a valid URL"),
        ("OPENAI__KYE", "s3cret", "OPENAI__KYE: Extra inputs"),
        ("OPENAI__KEY", "s3cret\nx", "has a character that no key has"),
        ("OPENAI__API", "s3cret", "'openai', 'anthropic' or 'gemini'"),
    ],
)
def test_a_wrong_setting_is_named_without_its_value(upstreams, name, value, cause):
    with pytest.raises(InvalidInputError, match=cause) as caught:
        upstreams({UPSTREAMS + name: value})
    assert "s3cret" not in str(caught.value)
