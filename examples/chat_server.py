"""A streaming chat on FastAPI and LangGraph, where users approve spending past their budget.

    costbook up --budgets examples/chat_budgets.toml
    uvicorn examples.chat_server:app
    curl -N localhost:8000/chat/t1 -H 'x-user: ada' --json '{"message": "Hello"}'
    curl -N localhost:8000/chat/t1 -H 'x-user: ada' --json '{"decision": "accept"}'

Needs OPENAI_API_KEY. When a client disconnects, the model's stream is closed and an estimate of
what it had written is booked.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Header
from fastapi.responses import StreamingResponse
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from costbook.sdk import CostbookError, meter

model = ChatOpenAI(model="gpt-4.1", max_tokens=500)


async def answer(state: MessagesState) -> dict[str, Any]:
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
graph = meter(builder.compile(checkpointer=InMemorySaver()))
app = FastAPI()


class Turn(BaseModel):
    message: str = ""
    decision: Literal["accept", "reject"] | None = None


@app.post("/chat/{thread}")
async def chat(thread: str, turn: Turn, x_user: Annotated[str, Header()]) -> StreamingResponse:
    # A real service takes the tenant and the user from its own sign-in.
    config = {"configurable": {"tenant": "acme", "user": x_user, "thread_id": f"{x_user}/{thread}"}}
    given = Command(resume=turn.decision) if turn.decision else {"messages": [turn.message]}
    return StreamingResponse(events(given, config), media_type="text/event-stream")


async def events(given: Any, config: Any) -> AsyncIterator[str]:
    # In a task of its own: on a disconnect Starlette cancels every wait in this one, including
    # those with which LangGraph would stop its nodes, and the model would write on.
    queue: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
    task = asyncio.create_task(converse(given, config, queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (event := await queue.get()) is not None:
            yield f"data: {json.dumps(event)}\n\n"
        await task
    finally:
        task.cancel()


async def converse(given: Any, config: Any, send: Callable[[dict[str, Any]], None]) -> None:
    modes = ["messages", "custom", "updates"]
    try:
        async for mode, part in graph.astream(given, config, stream_mode=modes):
            if mode == "messages" and part[0].text:
                send({"type": "text", "text": part[0].text})
            elif mode == "custom":  # costbook.cost and costbook.warning
                send(part)
            elif mode == "updates":
                for interrupt in part.get("__interrupt__", ()):  # costbook.approval
                    send(interrupt.value)
    except CostbookError as error:
        send({"type": "error", "code": error.code, "message": str(error)})
