"""A loopback stand-in for OpenAI's and Anthropic's HTTP and SSE, which keeps its own bill.

with Provider() as provider:
    OpenAI(base_url=provider.openai_url, api_key="none")
"""

import base64
import collections
import json
import select
import struct
import threading
import uuid
import zlib
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Dollars for a million tokens of input, cached input and output, from the providers' price lists.
PRICES = {
    "gpt-4.1": ("2", "0.5", "8"),
    "gpt-4.1-mini": ("0.4", "0.1", "1.6"),
    "text-embedding-3-small": ("0.02", "0", "0"),
    "claude-haiku-4-5": ("1", "0.1", "5"),
    "global.anthropic.claude-haiku-4-5-20251001-v1:0": ("1", "0.1", "5"),
}
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_STALL_SECONDS = 20


@dataclass
class Reply:
    """How to answer one request. A word is a token."""

    words: int = 5
    tool: str | None = None  # ask for this tool
    status: int = 200
    stall_after: int | None = None  # words; then wait for the client to hang up
    input_tokens: int | None = None  # by default, from the request's size
    cached_tokens: int = 0
    usage: bool = True
    error_event: bool = False  # a stream that has nothing but an error


class Provider:
    def __init__(self):
        self.requests = []  # bodies, each with its "path"
        self.charges = []
        self.default = Reply()
        self.stalled, self.hung_up = threading.Event(), threading.Event()
        self._replies = collections.deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        self.anthropic_url = f"http://127.0.0.1:{self._server.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"

    @property
    def bill_usd(self):
        return sum(self.charges, Decimal(0))

    @property
    def env(self):
        """Points the libraries here."""
        return {
            "OPENAI_BASE_URL": self.openai_url,
            "OPENAI_API_KEY": "none",
            "ANTHROPIC_BASE_URL": self.anthropic_url,
            "ANTHROPIC_API_KEY": "none",
        }

    def then(self, **reply):
        """Script the next answer that has no script yet."""
        self._replies.append(Reply(**reply))
        return self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _frame(text):
    """One event as Bedrock streams it."""
    fields = {b":event-type": b"chunk", b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(text.encode()).decode()}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    for part in (headers + payload, b""):
        frame += struct.pack(">I", zlib.crc32(frame)) + part
    return frame


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        provider = self.provider = self.server.provider
        body = self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        provider.requests.append(body | {"path": path})
        self.is_bedrock = path.startswith("/model/")
        if self.is_bedrock:
            body |= {"model": path.split("/")[2], "stream": path.endswith("stream")}
            path = "/messages"
        reply = self.reply = provider._replies.popleft() if provider._replies else provider.default
        if reply.status != 200:
            return self._json({"error": {"type": "api_error", "message": "no"}}, reply.status)
        if reply.error_event:
            return self._stream([{"type": "error", "error": {"message": "overloaded"}}])
        asked = [body.get(name) for name in ("messages", "input", "system", "tools")]
        size = len(json.dumps([part for part in asked if part], ensure_ascii=False))
        self.inputs = reply.input_tokens or size // 5 + reply.cached_tokens + 1
        self.words = min([reply.words, *(body[name] for name in _LIMITS if body.get(name))])
        self.id = uuid.uuid4().hex
        kind = path.rpartition("/")[2]
        if kind == "embeddings":
            self._charge(0)
            usage = {"prompt_tokens": self.inputs, "total_tokens": self.inputs}
            data = [{"object": "embedding", "index": 0, "embedding": [0.25, 0.5]}]
            return self._json(
                {"object": "list", "model": body["model"], "data": data, "usage": usage}
            )
        form = {"completions": self._chat, "responses": self._response, "messages": self._message}
        if kind not in form:
            return self._json({"id": self.id, "data": [], "input_tokens": self.inputs})
        whole, events = form[kind]()
        if body.get("stream"):
            return self._stream(events)
        self._charge(self.words)
        if reply.stall_after is None or not self._stall():
            self._json(whole if reply.usage else whole | {"usage": None})

    def _charge(self, words):
        fresh, cached, output = map(Decimal, PRICES.get(self.body["model"], "000"))
        reads = self.reply.cached_tokens
        total = (self.inputs - reads) * fresh + reads * cached + words * output
        self.provider.charges.append(total / 10**6)

    def _stall(self):
        self.provider.stalled.set()
        if select.select([self.connection], [], [], _STALL_SECONDS)[0]:
            self.provider.hung_up.set()
            self.close_connection = True
        return self.close_connection

    def _json(self, value, status=200):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events):
        self.send_response(200)
        kind = "application/vnd.amazon.eventstream" if self.is_bedrock else "text/event-stream"
        self.send_header("content-type", kind)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        stall_after, sent = self.reply.stall_after, 0
        if not self.reply.error_event:
            self._charge(self.words if stall_after is None else stall_after)
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            text = json.dumps(event) if isinstance(event, dict) else event
            if '"one "' in text:
                if sent == stall_after and self._stall():
                    return
                sent += 1
            data = _frame(text) if self.is_bedrock else f"{name}data: {text}\n\n".encode()
            try:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            except ConnectionError:  # the client hung up before we came to stall
                self.provider.hung_up.set()
                raise
        self.wfile.write(b"0\r\n\r\n")

    def _chat(self):
        reply, head = self.reply, {"id": f"chatcmpl-{self.id}", "model": self.body["model"]}
        head["created"] = 1_800_000_000
        usage = {
            "prompt_tokens": self.inputs,
            "completion_tokens": self.words,
            "total_tokens": self.inputs + self.words,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        }
        message = {"role": "assistant", "content": "one " * self.words}
        deltas = [{"role": "assistant", "content": ""}, *[{"content": "one "}] * self.words]
        if reply.tool:
            function = {"name": reply.tool, "arguments": "{}"}
            call = {
                "index": 0,
                "id": f"call_{self.id[:8]}",
                "type": "function",
                "function": function,
            }
            message["tool_calls"] = [call]
            deltas.append({"tool_calls": [call]})
        finish = "tool_calls" if reply.tool else "length" if self.words < reply.words else "stop"
        choice = {"index": 0, "finish_reason": finish}
        whole = {"object": "chat.completion", "choices": [choice | {"message": message}]}
        chunk = head | {"object": "chat.completion.chunk"}
        events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events.append(chunk | {"choices": [choice | {"delta": {}}]})
        if reply.usage and (self.body.get("stream_options") or {}).get("include_usage"):
            events.append(chunk | {"choices": [], "usage": usage})
        return head | whole | {"usage": usage}, [*events, "[DONE]"]

    def _response(self):
        part = {"type": "output_text", "text": "one " * self.words, "annotations": []}
        item = {"type": "message", "id": f"msg_{self.id}", "role": "assistant", "content": []}
        done = item | {"status": "completed", "content": [part]}
        head = {"id": f"resp_{self.id}", "object": "response", "model": self.body["model"]}
        head |= {"created_at": 1_800_000_000, "status": "in_progress", "output": []}
        usage = {
            "input_tokens": self.inputs,
            "output_tokens": self.words,
            "total_tokens": self.inputs + self.words,
            "input_tokens_details": {"cached_tokens": self.reply.cached_tokens},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        whole = head | {"status": "completed", "output": [done], "usage": usage}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events = [
            {"type": "response.created", "response": head},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
            *[{"type": "response.output_text.delta", **place, "delta": "one "}] * self.words,
            {"type": "response.output_item.done", "output_index": 0, "item": done},
            {"type": "response.completed", "response": whole},
        ]
        return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]

    def _message(self):
        reply = self.reply
        usage = {
            "input_tokens": self.inputs - reply.cached_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": self.words,
        }
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant"}
        head |= {"model": self.body["model"], "content": [], "usage": usage | {"output_tokens": 1}}
        content = [{"type": "text", "text": "one " * self.words}]
        delta = {"index": 0, "delta": {"type": "text_delta", "text": "one "}}
        start = {"type": "content_block_start", "index": 0}
        events = [
            {"type": "message_start", "message": head},
            start | {"content_block": {"type": "text", "text": ""}},
            *[{"type": "content_block_delta", **delta}] * self.words,
            {"type": "content_block_stop", "index": 0},
        ]
        if reply.tool:
            use = {
                "type": "tool_use",
                "id": f"toolu_{self.id[:8]}",
                "name": reply.tool,
                "input": {},
            }
            content.append(use)
            events.append(start | {"index": 1, "content_block": use})
            events.append({"type": "content_block_stop", "index": 1})
        stop = {"stop_reason": "tool_use" if reply.tool else "end_turn", "stop_sequence": None}
        events += [
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]
        return head | stop | {"content": content, "usage": usage}, events
