"""The processor time that metering adds to a request, beside the same request unmetered.

The provider is a transport in memory, so that the network's noise is left out.
"""

import json
import time

import httpx

from bench import load, workload
from bench.table import show
from costbook.sdk import Client, meter

URL = "http://127.0.0.1/v1/chat/completions"
HEAD = {"id": "chatcmpl-1", "model": "gpt-4.1"}
USAGE = {"usage": {"prompt_tokens": 200, "completion_tokens": 50}}
_SENTENCE = "The quick brown fox jumps over the lazy dog, and then it rests. "


def prompt(size, **more):
    """A conversation of turns of about 1 KB."""
    turn = {"role": "user", "content": _SENTENCE * 15}
    turns, rest = divmod(size, 1000)
    last = [turn | {"content": turn["content"][:rest]}] if rest else []
    body = {"model": "gpt-4.1", "messages": [turn] * turns + last, "max_tokens": 500}
    return json.dumps(body | more).encode()


def whole():
    choice = {"message": {"content": _SENTENCE}, "finish_reason": "stop"}
    return "application/json", [json.dumps(HEAD | USAGE | {"choices": [choice]}).encode()]


def stream(events):
    chunk = HEAD | {"object": "chat.completion.chunk"}
    words = [chunk | {"choices": [{"index": 0, "delta": {"content": "word "}}]}] * events
    texts = [*map(json.dumps, [*words, chunk | USAGE | {"choices": []}]), "[DONE]"]
    return "text/event-stream", [f"data: {text}\n\n".encode() for text in texts]


def cases():
    sizes = {"1 KB": 1000, "50 KB": 50_000, "500 KB": 500_000, "5 MB": 5_000_000}
    found = {"Other traffic": ("http://127.0.0.1/orders", prompt(1000), whole())}
    found |= {f"A prompt of {name}": (URL, prompt(size), whole()) for name, size in sizes.items()}
    streamed = prompt(1000, stream=True)
    return found | {
        f"A stream of {n:,} events": (URL, streamed, stream(n)) for n in (50, 500, 5000)
    }


def times_ms(url, body, answer, seconds):
    """The median of the whole time, and of the calling thread's processor time."""
    media_type, chunks = answer

    def respond(_):
        return httpx.Response(200, headers={"content-type": media_type}, content=iter(chunks))

    client, whole_ms, own_ms = httpx.Client(transport=httpx.MockTransport(respond)), [], []
    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        own = time.thread_time()
        client.post(url, content=body)
        own_ms.append((time.thread_time() - own) * 1000)
        whole_ms.append((time.perf_counter() - began) * 1000)
    return load.percentile(whole_ms, 50), load.percentile(own_ms, 50)


def run(seconds):
    with workload.ledger():
        plain = {name: times_ms(*case, seconds / 5) for name, case in cases().items()}
        meter()
        with Client() as book, book.run(tenant="metering"):
            metered = {name: times_ms(*case, seconds / 5) for name, case in cases().items()}
    rows = [
        (
            name,
            *(
                f"{with_ - without:.3f}"
                for with_, without in zip(metered[name], times, strict=True)
            ),
        )
        for name, times in plain.items()
    ]
    show(("Added, p50", "In all, ms", "In the caller's thread, ms"), rows)
