"""The providers' own Python clients, given nothing but a base URL and a key."""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import openai
import pytest
from google import genai
from google.genai import errors as genai_errors

from tests.services.gateway.site import CHAT, HELLO, MESSAGE, RESPONSE
from tests.support.gateway import PROVIDER_KEYS, new_key
from tests.support.provider import Reply

REFUSALS = (openai.APIError, anthropic.APIError, genai_errors.APIError)


class Clients:
    """Each method makes one call, and yields its text."""

    def __init__(self, url, key):
        self.openai = openai.OpenAI(base_url=f"{url}/openai/v1", api_key=key)
        self.anthropic = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key=key)
        self.gemini = genai.Client(api_key=key, http_options={"base_url": f"{url}/gemini"})

    def chat(self):
        yield self.openai.chat.completions.create(**CHAT).choices[0].message.content

    def chat_stream(self):
        for chunk in self.openai.chat.completions.create(**CHAT, stream=True):
            yield chunk.choices[0].delta.content or ""  # the usage that we asked for is hidden

    def responses(self):
        yield self.openai.responses.create(**RESPONSE).output_text

    def responses_stream(self):
        for event in self.openai.responses.create(**RESPONSE, stream=True):
            yield event.delta if event.type == "response.output_text.delta" else ""

    def messages(self):
        yield self.anthropic.messages.create(**MESSAGE).content[0].text

    def messages_stream(self):
        with self.anthropic.messages.stream(**MESSAGE) as stream:
            yield from stream.text_stream

    def generate(self):
        yield self.gemini.models.generate_content(model="gemini-2.5-flash", contents="Hi").text

    def generate_stream(self):
        models = self.gemini.models
        for chunk in models.generate_content_stream(model="gemini-2.5-flash", contents="Hi"):
            yield chunk.text or ""


WHOLE = [Clients.chat, Clients.responses, Clients.messages, Clients.generate]
STREAMS = [
    Clients.chat_stream,
    Clients.responses_stream,
    Clients.messages_stream,
    Clients.generate_stream,
]


def test_every_call_is_answered_and_booked_as_billed(site, provider):
    site.cap(5)
    clients = Clients(site.url, site.key)
    provider.default = Reply(words=3, cached_tokens=2000, gzip=True)
    for call in WHOLE + STREAMS:
        assert "".join(call(clients)) == "one one one ", call.__name__
    site.assert_booked_as_billed()
    assert set(site.booked(8, "tenant, provider, cost_source")) == {
        ("acme", name, "price-table") for name in ("openai", "anthropic", "google")
    }
    for request in provider.traffic:
        sent = f"{request.headers}{request.query}"
        assert site.key not in sent
        assert sum(key in sent for key in PROVIDER_KEYS.values()) == 1


def test_embeddings_forms_and_token_counts_pass_too(site, provider):
    site.cap(5)
    clients = Clients(site.url, site.key)
    clients.openai.embeddings.create(model="text-embedding-3-small", input=["a", "b"])
    assert clients.anthropic.messages.count_tokens(
        model=MESSAGE["model"], messages=HELLO
    ).input_tokens
    assert clients.gemini.models.count_tokens(model="gemini-2.5-flash", contents="Hi").total_tokens
    site.assert_booked_as_billed()

    recording = ("réunion.wav", bytes(range(256)))
    clients.openai.audio.transcriptions.create(
        model="whisper-1", file=recording, timestamp_granularities=["word", "segment"]
    )
    assert recording[1] in provider.traffic[-1].data
    assert site.booked(2, "model")[1] == ("whisper-1",)


def test_two_replicas_keep_the_bill_under_one_cap(site, provider):
    site.cap("0.10")
    provider.default = Reply(words=900)
    replicas = [Clients(url, site.key) for url in (site.url, site.start().url)]

    def call_until_refused(call, clients):
        with pytest.raises(REFUSALS, match="tenant-cap allows"):
            for _ in range(200):
                "".join(call(clients))

    with ThreadPoolExecutor(16) as pool, warnings.catch_warnings(action="ignore"):
        pairs = itertools.product(WHOLE + STREAMS, replicas)
        for each in [pool.submit(call_until_refused, *pair) for pair in pairs]:
            each.result()
    assert Decimal("0.095") < provider.bill_usd <= Decimal("0.10")
    site.assert_booked_as_billed()


def test_a_refusal_names_its_budget_and_is_not_retried(site, provider):
    site.cap(0)
    clients = Clients(site.url, site.key)
    for call in WHOLE + STREAMS:
        with pytest.raises(REFUSALS, match=r"tenant acme has spent \$0.*tenant-cap") as caught:
            next(call(clients))
        assert caught.value.response.status_code == 402
    assert provider.traffic == []
    metrics = site.get("/metrics", key=new_key(site.stack, None, "viewer")).text
    for upstream, count in (("openai", 4), ("anthropic", 2), ("gemini", 2)):
        assert f'{{code="limit.budget",status="402",upstream="{upstream}"}} {count}.0' in metrics


def test_a_stop_closes_each_stream_upstream_and_its_client_is_told_why(site, provider):
    provider.default = Reply(words=50, stall_after=3)
    streams = [call(Clients(site.url, site.key)) for call in STREAMS]
    for stream in streams:
        assert next(filter(None, stream)) == "one "
    assert not provider.hung_up.is_set()
    site.stack.cli("stop", "--tenant", "acme", "--reason", "enough")
    for stream in streams:
        with pytest.raises(REFUSALS, match="stopped by an operator: enough"):
            list(stream)
    assert provider.hung_up.wait(10)
    assert site.booked(4, "cost_source") == [("estimate",)] * 4
