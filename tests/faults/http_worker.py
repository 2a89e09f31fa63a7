"""A worker with no SDK, as one in another language would be: it tries each API replica in turn."""

import asyncio
import contextlib
import os
import sys
from decimal import Decimal

import httpx

from tests.faults.worker import LEASE_SECONDS, ProviderError, Worker, main

# What a load balancer would do for it.
_NEXT_REPLICA_SECONDS = 0.5


class HttpWorker(Worker):
    callers = 2

    async def run(self, records_per_second):
        self._urls = os.environ["API_URLS"].split()
        self._posts = set()
        headers = {"Authorization": f"Bearer {os.environ['COSTBOOK_TOKEN']}"}
        headers["Prefer"] = "return=minimal"
        async with httpx.AsyncClient(headers=headers, trust_env=False, verify=False) as self._http:
            await super().run(records_per_second)

    async def _post(self, path, body):
        """Until it is answered: every request is safe to repeat."""
        while True:
            url = self._urls[0]
            with contextlib.suppress(httpx.TransportError):
                response = await self._http.post(
                    f"{url}/v1/{path}", json=body, timeout=_NEXT_REPLICA_SECONDS
                )
                if response.status_code != 503:
                    return response.raise_for_status().json()
            self._urls.sort(key=url.__eq__)
            await asyncio.sleep(0.02)

    async def call(self, held):
        self.journal.note("asking", held)
        hold = {"id": held.id, "max_usd": held.usd, "lease_seconds": LEASE_SECONDS}
        decision = await self._post("holds", hold | held.fields)
        if decision["outcome"] == "allowed":
            self.journal.note("admitted", held)
            with contextlib.suppress(ProviderError):
                paid = await self.provider(held)
                self.journal.note("paying", paid)
                await self.record([paid])
                return self.journal.note("kept", paid)
        elif decision["code"] == "limit.budget":
            self.refused(held, Decimal(decision["binding"].get("unsettled", 0)))
        # Even after a refusal: an attempt that was given up on may still take the hold.
        await self._post("holds/release", {"id": held.id, "tenant": held.tenant})

    async def record(self, charges):
        events = [{"id": each.id, "cost_usd": each.usd, **each.fields} for each in charges]
        self._posts.add(post := asyncio.ensure_future(self._post("events", events)))
        post.add_done_callback(self._posts.discard)
        assert {each["status"] for each in (await post)["receipts"]} <= {"recorded", "duplicate"}
        return len(charges)

    async def check(self):
        await self._post("check", {"tenant": "probe"})

    async def hold(self):
        hold = {"id": self.guarded().id, "tenant": "probe"}
        await self._post("holds", hold | {"service": "tool", "max_usd": "0.01"})
        await self._post("holds/release", hold)

    async def flush(self):
        await asyncio.gather(*self._posts)


if __name__ == "__main__":
    main(HttpWorker, *sys.argv[1:])
