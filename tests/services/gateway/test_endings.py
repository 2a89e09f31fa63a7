"""A call is booked however it ends: by its client, its provider, a budget or the gateway."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import pytest

from costbook.cli.local.child import wait_for
from costbook.sdk import Client, WaitTimeoutError
from tests.services.gateway.scripted import scripted
from tests.services.gateway.site import (
    CHAT,
    CHAT_PATH,
    MESSAGE,
    MESSAGES_PATH,
    RESPONSE,
    RESPONSES_PATH,
    refusal,
)
from tests.support.ports import free_port

WORDS = b'data: {"choices": [{"index": 0, "delta": {"content": "%b"}}]}\n\n' % (b"one " * 1000)


def holds(site):
    return site.stack.sql("select id from costbook.holds")


def test_a_stream_that_its_client_leaves_is_closed_upstream_and_booked(site, provider):
    site.cap(5)
    provider.then(words=900, stall_after=200)
    with site.stream(MESSAGES_PATH, MESSAGE) as stream:
        assert any("one " in line for line in stream.iter_lines())  # long before the last word
    assert provider.hung_up.wait(15)
    [(cost_usd, source)] = site.booked(1, "cost_usd, cost_source")
    assert source == "estimate" and provider.bill_usd <= cost_usd < Decimal("0.0051")
    assert holds(site) == []


def test_a_whole_answer_that_nobody_waits_for_is_booked_as_billed(site, provider):
    site.cap(5)
    provider.then(delay_seconds=2)
    connection = site.connect(f"POST {CHAT_PATH}", CHAT)
    assert wait_for(lambda: provider.charges, 20)
    connection.close()
    site.assert_booked_as_billed()


def test_exhaustion_closes_a_call_that_is_not_streamed(site, provider):
    site.cap(1)
    provider.then(stall_after=0)
    with ThreadPoolExecutor(1) as thread, Client(site.stack.nats_url) as book:
        answer = thread.submit(site.post, MESSAGES_PATH, MESSAGE)
        assert provider.stalled.wait(20)
        book.record(tenant="acme", service="ocr", cost_usd=2)
        status, message = refusal(answer.result())
    assert status == 402 and "tenant-cap" in message
    assert provider.hung_up.wait(15)
    assert site.booked(2)[1][0] >= provider.bill_usd


def test_a_providers_failure_is_passed_on_and_costs_what_it_may_have_billed(site, provider):
    site.cap(5)
    provider.then(status=429).then(cut_after=0).then(words=900, cut_after=2)
    refused = site.post(MESSAGES_PATH, MESSAGE)
    assert (*refusal(refused), refused.headers["retry-after-ms"]) == (429, "no", "1")
    nowhere = site.start(f"http://127.0.0.1:{free_port()}").url
    status, message = refusal(site.post(MESSAGES_PATH, MESSAGE, url=nowhere))
    assert status == 502 and "could not be reached" in message and "127.0.0.1" not in message

    assert site.post(MESSAGES_PATH, MESSAGE).status_code == 502
    *_, last = site.post(MESSAGES_PATH, MESSAGE | {"stream": True}).text.strip().split("\n\n")
    assert last.startswith("event: error") and "broke off" in last
    assert wait_for(lambda: not holds(site), 20)
    for (cost_usd,), charge in zip(site.booked(2), provider.charges, strict=True):
        assert cost_usd >= charge


def test_a_slow_client_holds_the_provider_back_and_a_stop_still_reaches_it(site):
    held_back, closed = threading.Event(), threading.Event()

    def answer(handler):
        handler.begin(200, "text/event-stream")
        handler.connection.settimeout(1)
        try:
            for _ in range(25_000):  # 100 MB, far more than sockets keep
                handler.wfile.write(WORDS)
        except TimeoutError:
            held_back.set()
            handler.connection.settimeout(30)
            try:
                handler.connection.recv(1)
            except ConnectionError:
                closed.set()

    with scripted(answer) as upstream:
        site.connect(f"POST {CHAT_PATH}", CHAT | {"stream": True}, url=site.start(upstream).url)
        assert held_back.wait(30)
        site.stack.cli("stop", "--tenant", "acme")
        assert closed.wait(20)
    assert site.booked(1, "cost_source") == [("estimate",)]


def test_a_killed_gateway_loses_no_answered_call(site, provider):
    site.cap(5)
    site.stack.ledger.kill()  # and NATS too, below, so that the spool has the only copy
    for body in (RESPONSE, RESPONSE | {"stream": True}):
        assert site.post(RESPONSES_PATH, body).status_code == 200
    provider.then(delay_seconds=2)
    with ThreadPoolExecutor(1) as thread:
        last = thread.submit(site.post, CHAT_PATH, CHAT | {"stream": True})
        assert wait_for(lambda: len(provider.charges) == 3, 20)
        site.stack.nats.kill()
        assert last.result().text.endswith("data: [DONE]\n\n")
    site.gateway.kill()
    assert site.booked(0) == []

    site.stack.nats.start()
    site.stack.start("ledger")
    site.start()
    site.assert_booked_as_billed()


def test_an_answer_is_not_ended_before_its_record_is_in_the_spool(site):
    usage = b'data: {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 9}}\n\n'

    def answer(handler):
        handler.begin(200, "text/event-stream")
        handler.wfile.write(WORDS + usage + b"data: [DONE]\n\n")
        handler.connection.recv(1)  # Its connection stays open, so only the last event can tell.

    with scripted(answer) as upstream:
        gateway = site.start(upstream)
        with site.stream(CHAT_PATH, CHAT, url=gateway.url) as stream:
            for line in stream.iter_lines():
                if line == "data: [DONE]":
                    gateway.kill()
                    break
    site.start()
    assert site.booked(1, "input_tokens, output_tokens") == [(7, 9)]


def test_a_call_that_is_open_at_a_kill_still_counts_against_its_cap(site, provider):
    site.cap("0.008")
    provider.then(stall_after=2)
    with site.stream(MESSAGES_PATH, MESSAGE) as stream:
        site.gateway.kill()
        with pytest.raises(httpx.TransportError):
            stream.read()
    with Client(site.stack.nats_url, wait_seconds=0) as book, pytest.raises(WaitTimeoutError):
        book.call(tenant="acme", service="ocr", max_usd="0.004").__enter__()


def test_on_sigterm_open_calls_finish_or_are_booked_and_waiting_ones_cost_nothing(site, provider):
    site.stack.budgets('[budgets.two]\nscope = "tenant"\nmax_usd = 5\nmax_in_flight = 2\n')
    gateway = site.start(stop_seconds=4)
    provider.then(delay_seconds=3).then(words=900, stall_after=2)
    with ThreadPoolExecutor(2) as threads:
        finishing = threads.submit(site.post, MESSAGES_PATH, MESSAGE, url=gateway.url)
        assert wait_for(lambda: provider.charges, 20)
        with site.stream(MESSAGES_PATH, MESSAGE, url=gateway.url) as endless:
            waiting = site.connect(f"POST {MESSAGES_PATH}", MESSAGE, url=gateway.url)
            assert site.get("/readyz", url=gateway.url).status_code == 200
            gateway.signal(signal.SIGTERM)
            assert b"it is stopping" in endless.read()
        assert finishing.result().status_code == 200
    assert b" 503 " in waiting.recv(100)
    assert gateway.wait() == 0
    assert site.booked(2, "cost_source") == [("price-table",), ("estimate",)]
    assert len(provider.traffic) == 2 and holds(site) == []


def test_without_an_enforcer_nothing_is_sent_and_it_is_not_ready(site, provider):
    site.stack.enforcer.kill()
    assert refusal(site.post(CHAT_PATH, CHAT)) == (
        503,
        "Costbook: the ledger cannot be reached just now; try again",
    )
    assert (site.get("/livez").status_code, site.get("/readyz").status_code) == (200, 503)
    assert provider.traffic == []
