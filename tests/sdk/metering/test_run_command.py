"""`costbook run`."""

import os
import signal
import subprocess
import sys
from decimal import Decimal

from tests.support.workers import holds, spent

COSTBOOK = [sys.executable, "-m", "costbook.cli", "run"]

SCRIPT = """
import os, signal, subprocess, sys

if len(sys.argv) == 1:
    assert not [name for name in sys.modules if name.startswith(("costbook.", "openai", "msgspec"))]
    assert sys.modules["sitecustomize"].OWN
import openai

def ask():
    openai.chat.completions.create(model="gpt-4.1", messages=[], max_tokens=1000)

ask()
if len(sys.argv) > 1:
    os.kill(os.getpid(), signal.SIGKILL)
assert not {"anthropic", "litellm", "langchain_core", "pydantic_ai"} & set(sys.modules)
assert subprocess.run([sys.executable, __file__, "child"]).returncode == -signal.SIGKILL

from costbook.sdk import BudgetExceededError, Client, InvalidInputError

with Client(app="own") as book:
    try:
        book.run(tenant="other")
    except InvalidInputError as error:
        print(error, file=sys.stderr)
    book.record(service="ocr", cost_usd="0.001")
    with book.run(tenant="acme", agent="own", max_usd=100) as run, run.child("helper"):
        try:
            for _ in range(20):
                ask()
        except BudgetExceededError:
            print("capped")
            sys.exit(7)
"""


def test_a_script_its_subprocesses_and_its_own_runs_share_one_cap(stack, provider, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "sitecustomize.py").write_text("OWN = True")
    provider.default.words = 1000
    options = [
        "--max-usd",
        "0.05",
        "--tenant",
        "acme",
        "--",
        sys.executable,
        tmp_path / "script.py",
    ]
    result = stack.cli("run", *options, check=False, env={"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, result.stdout) == (7, "capped\n"), result.stderr
    assert len(provider.requests) == 6 and holds(stack) == (0, 0)
    assert spent(stack, "acme") == provider.bill_usd + Decimal("0.001") <= Decimal("0.05")
    assert "in 7 calls" in result.stderr and "--tenant other" in result.stderr


FRAMEWORKS = """
from langgraph.prebuilt import ToolNode
from litellm import completion
from langchain_anthropic import ChatAnthropic
from pydantic_ai import Agent
import agents

completion("anthropic/claude-haiku-4-5", [{"role": "user", "content": "a"}], max_tokens=50)
Agent("openai:gpt-4.1").run_sync("b")
agents.set_tracing_disabled(True)
agents.Runner.run_sync(agents.Agent("triage", model="gpt-4.1"), "d")
config = {"configurable": {"tenant_id": "globex"}}
ChatAnthropic(model="claude-haiku-4-5").invoke("c", config)  # its own limit would not fit
"""


def test_the_frameworks_in_an_unmodified_script(stack, provider):
    options = ["--max-usd", "0.05", "--lower-output-limit", sys.executable, "-c", FRAMEWORKS]
    assert "in 4 calls" in stack.cli("run", *options).stderr
    assert spent(stack, "default") == provider.bill_usd
    assert stack.sql("select count(*) from finance.usage where agent = 'triage'") == [(1,)]
    assert stack.sql("select tags from finance.usage where tags is not null") == [
        ({"tenant": "globex"},)
    ]


def test_it_starts_a_ledger_passes_signals_on_and_says_when_nothing_was_metered(private_folder):
    def start():
        source = "import time; print(flush=True); time.sleep(100)"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([*COSTBOOK, sys.executable, "-c", source], **pipes))
        assert processes[-1].stdout.readline()
        return processes[-1]

    processes = []
    try:
        owner, guest = start(), start()
        owner.send_signal(signal.SIGTERM)
        said = iter(owner.stderr.readline, "")
        assert any("nothing was metered" in line for line in said)
        assert "waiting for the other" in next(said)
        guest.send_signal(signal.SIGUSR1)
        assert "nothing was metered" in guest.communicate(timeout=60)[1]
        assert (owner.wait(60), guest.returncode) == (-signal.SIGTERM, -signal.SIGUSR1)
        assert not os.path.exists(private_folder / "data" / "env")
    finally:
        for process in processes:
            process.terminate()
            process.communicate(timeout=60)


def test_a_missing_program_is_named():
    result = subprocess.run([*COSTBOOK, "--", "script.py"], capture_output=True, text=True)
    assert result.returncode == 127 and "try `python script.py`" in result.stderr
