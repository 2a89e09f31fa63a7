"""Parallel sub-agents, each with a cap of its own under the cap of the whole job.

Needs `costbook up` and ANTHROPIC_API_KEY. Spends at most 3 cents.
"""

import asyncio

from anthropic import AsyncAnthropic

from costbook.sdk import AsyncClient, AsyncRun, BudgetExceededError, meter

anthropic = meter(AsyncAnthropic())


async def research(job: AsyncRun, topic: str, max_usd: str) -> str:
    notes = "nothing yet"
    try:
        async with job.child(topic, max_usd=max_usd):
            for _ in range(3):
                question = f"Improve these notes on the {topic} of tea: {notes}"
                message = await anthropic.messages.create(
                    model="claude-haiku-4-5",
                    max_tokens=400,
                    messages=[{"role": "user", "content": question}],
                )
                notes = message.content[0].text
    except BudgetExceededError:
        return f"{topic}: out of budget"  # its siblings carry on
    return f"{topic}: done"


async def main() -> None:
    caps = {"history": "0.012", "chemistry": "0.012", "trade": "0.003"}
    async with AsyncClient() as book, book.run(workflow="report", max_usd="0.03") as job:
        results = await asyncio.gather(*(research(job, *each) for each in caps.items()))
    print(*results, job.report, sep="\n")


asyncio.run(main())
