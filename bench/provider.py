"""A provider that answers at once, and uses little of the cores that it shares with a gateway.

A GET gives the number of calls that it has answered, by their key.
"""

import sys
from collections import Counter

import uvloop
from aiohttp import web

from bench.metering import stream, whole
from costbook.cli.local.ports import HOST

EVENTS = 50
_CALLS = Counter()
_, [_WHOLE] = whole()
_, _STREAM = stream(EVENTS)


async def answer(request):
    if request.method == "GET":
        return web.json_response(_CALLS)
    body = await request.read()
    _CALLS[request.headers["authorization"].removeprefix("Bearer ")] += 1
    if b'"stream"' not in body:
        return web.Response(body=_WHOLE, content_type="application/json")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in _STREAM:
        await response.write(event)
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=2**24)
    app.router.add_route("*", "/{path:.*}", answer)
    web.run_app(
        app, host=HOST, port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop()
    )
