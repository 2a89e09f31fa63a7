"""An evaluation that only observes: it reports each case's cost, under a cap against runaways.

Needs `costbook up` and OPENAI_API_KEY. Spends well under a cent.
"""

from pydantic_ai import Agent

from costbook.sdk import Client, attributed, meter

CASES = {"sum": "What is 17 + 25?", "capital": "What is the capital of Peru?"}

student = meter(Agent("openai:gpt-4.1-mini", instructions="Answer in one sentence."))
judge = meter(Agent("openai:gpt-4.1", instructions="Grade the answer from 1 to 5."))

# Far above the expected cost, so that no answer is shortened or refused.
with Client() as book, book.run(workflow="evaluation", max_usd=10) as evaluation:
    for name, question in CASES.items():
        with evaluation.child(name) as case:
            answer = student.run_sync(question).output
            with attributed(caller="router:quality:judge"):
                grade = judge.run_sync(f"{question}\n{answer}").output
        review = case.report.by_category["review"].total_usd
        print(f"{name}: ${case.report.total_usd:f}, of which grading ${review:f}: {grade[:40]}")
print(evaluation.report)
