"""An agent loop that would never end by itself, and the cap that ends it.

Needs `costbook up` and OPENAI_API_KEY. Spends at most 5 cents.
"""

from openai import OpenAI

from costbook.sdk import BudgetExceededError, Client, meter, paid_tool

openai = meter(OpenAI())


@paid_tool("0.002", service="serp-api")
def search(query: str) -> str:
    return f"Nothing conclusive about {query[:40]!r}."


messages = [{"role": "user", "content": "Who first mapped the Moon's far side? Keep looking."}]
with Client() as book, book.run(workflow="research", max_usd="0.05") as run:
    try:
        while True:
            answer = openai.chat.completions.create(
                model="gpt-4.1", messages=messages, max_completion_tokens=300
            )
            thought = answer.choices[0].message.content
            messages.append({"role": "assistant", "content": thought})
            messages.append({"role": "user", "content": search(thought)})
    except BudgetExceededError as error:
        print("Stopped:", error)
print(run.report)
