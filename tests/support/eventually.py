"""Waits for something that another process does."""

import asyncio
import inspect
import time


async def eventually(condition, timeout_seconds=20):
    """Call `condition` (sync or async) until it returns something true, and return that.

    An AssertionError counts as "not yet", and is raised if it is the last word.
    """
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"still {result!r} after {timeout_seconds} s"
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.02)
        else:
            return result
