"""`costbook run` on commands that are not Python, or not only."""

import json
import os
import signal
import subprocess
import sys
import venv
from decimal import Decimal

import pytest
from uv import find_uv_bin

from costbook.cli.private_gateway import variables
from costbook.gateway.proxy.upstream import Target
from costbook.sdk.metering.startup.costbook_base_urls import behind_gateway
from tests.support.ports import free_port
from tests.support.workers import holds, spent

COSTBOOK = [sys.executable, "-m", "costbook.cli", "run"]
CHAT = json.dumps({"model": "gpt-4.1", "messages": [], "max_tokens": 1000})
CURL = "curl -s -H 'authorization: Bearer own-key' -H 'content-type: application/json'"
ASK = f"{CURL} -d '{CHAT}' $OPENAI_BASE_URL/chat/completions"


def booked_once_each(stack, provider, count):
    assert len(provider.charges) == count
    assert stack.sql("select count(*) from finance.usage") == [(count,)]
    return spent(stack) == provider.bill_usd and holds(stack) == (0, 0)


def test_a_shell_is_capped_and_calls_with_its_own_key(stack, provider):
    provider.default.words = 1000
    script = f"for n in 1 2 3 4; do {ASK}?own=a%2Fb; echo; done; exit 3"
    result = stack.cli("run", "--max-usd", "0.02", "sh", "-c", script, check=False)
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert ["error" in each for each in answers] == [False, False, True, True]
    assert result.returncode == 3 and booked_once_each(stack, provider, 2)
    assert "in 2 calls" in result.stderr and "last error was: execution" in result.stderr
    for request in provider.traffic:
        assert request.headers["authorization"] == "Bearer own-key"
        assert (request.path, request.query) == ("/v1/chat/completions", {"own": "a/b"})


def test_only_the_secret_path_is_served(stack, provider):
    script = f"""
        root=$(echo $OPENAI_BASE_URL | cut -d/ -f1-3); secret=$(echo $OPENAI_BASE_URL | cut -d/ -f4)
        echo $secret
        for start in "" /OPENAI_BASE_URL/v1 /${{secret%?}}x/OPENAI_BASE_URL/v1; do
            OPENAI_BASE_URL=$root$start; {ASK}; echo
        done
    """
    first, second = (stack.cli("run", "sh", "-c", script) for _ in range(2))
    secret, *answers = first.stdout.splitlines()
    assert len(secret) == 32 and secret not in second.stdout + first.stderr
    assert len(answers) == 3 and all("must start as" in a and secret not in a for a in answers)
    assert provider.traffic == [] and "nothing was metered" in first.stderr


STARTS = f"""
import asyncio, os, subprocess, sys
import openai, uvloop

assert os.environ["OPENAI_BASE_URL"] == sys.argv[1]
openai.chat.completions.create(**{CHAT})
command = ["/bin/sh", "-c", {ASK!r}]

async def start():
    await (await asyncio.create_subprocess_exec(*command, env=dict(os.environ))).wait()

subprocess.run(command)
subprocess.run(command, close_fds=False)
subprocess.run(command, env=os.environ | {{"OWN": "1"}})
os.system(command[-1])
os.waitpid(os.posix_spawn(command[0], command, os.environ), 0)
asyncio.run(start())
uvloop.run(start())
os.execvpe(command[0], command, os.environ)
"""


def test_python_keeps_its_addresses_and_what_it_starts_gets_the_gateways(stack, provider):
    command = ["sh", "-c", '"$@"', "sh", sys.executable, "-c", STARTS, provider.openai_url]
    result = stack.cli("run", *command, env=provider.proxy_env)
    assert booked_once_each(stack, provider, 9) and "in 9 calls" in result.stderr


def test_a_variable_that_was_not_set_is_still_pythons_to_set(stack, monkeypatch):
    """As `load_dotenv` does. No call is made."""
    source = """
import os
os.system("echo $OPENAI_BASE_URL")
os.environ.setdefault("OPENAI_BASE_URL", "own")
os.system("echo $OPENAI_BASE_URL")
"""
    monkeypatch.delenv("OPENAI_BASE_URL")
    gateways, own = stack.cli("run", sys.executable, "-c", source).stdout.split()
    assert gateways.startswith("http://127.0.0.1:") and gateways.endswith("/v1") and own == "own"


GIVEN_THE_ADDRESS = f"""
import asyncio, sys
import aiohttp, dspy, httpx, litellm, requests
from costbook.sdk import attributed

url = sys.argv[1] + "/chat/completions"

async def post():
    async with aiohttp.ClientSession() as session:
        await session.post(url, json={CHAT})
    await litellm.anthropic.messages.acreate(**{CHAT} | {{"model": "anthropic/claude-haiku-4-5"}})

with attributed(user="ann"):
    httpx.post(url, json={CHAT})
    requests.post(url, json={CHAT})
    asyncio.run(post())
    dspy.LM("openai/gpt-4.1", api_base=sys.argv[1], cache=False)("Count for me.")
"""


def test_python_that_is_given_the_gateways_address_is_counted_once(stack, provider, tmp_path):
    script = '"$0" -c "$1" $OPENAI_BASE_URL'
    env = {"DSPY_CACHEDIR": str(tmp_path)}
    stack.cli("run", "sh", "-c", script, sys.executable, GIVEN_THE_ADDRESS, env=env)
    assert booked_once_each(stack, provider, 5)
    assert stack.sql('select distinct "user" from finance.usage') == [("ann",)]
    assert not any("x-costbook-metered" in each.headers for each in provider.traffic)


def test_python_without_the_hooks_goes_through_the_gateway(stack, provider, tmp_path):
    source = f"""
import os, urllib.request
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {CHAT.encode()})
"""
    venv.create(tmp_path / "bare", symlinks=True)
    for python in ([sys.executable, "-I"], [tmp_path / "bare/bin/python"]):
        stack.cli("run", *python, "-c", source)
    assert booked_once_each(stack, provider, 2)


def test_a_run_inside_a_run_counts_a_call_once_and_for_both(stack, provider):
    result = stack.cli("run", *COSTBOOK, "sh", "-c", ASK)
    assert booked_once_each(stack, provider, 1) and result.stderr.count("in 1 call, ") == 2


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_carries_the_call_but_not_the_way_to_the_gateway(stack, provider, scheme):
    """The stand-in is the proxy. Nothing listens at the upstream's port."""
    upstream = f"localhost:{free_port()}"
    env = {"OPENAI_BASE_URL": f"http://{upstream}/v1", "no_proxy": "", "NO_PROXY": "own.example"}
    env["http_proxy"] = scheme + provider.url.removeprefix("http://")
    result = stack.cli("run", "sh", "-c", f"echo $no_proxy $NO_PROXY; {ASK}", env=env)
    assert result.stdout.startswith("own.example,127.0.0.1 own.example,127.0.0.1\n")
    assert [(each.host, each.path) for each in provider.traffic] == [
        (upstream, "/v1/chat/completions")
    ]
    assert booked_once_each(stack, provider, 1)


def test_the_earlier_address_names_the_seller(monkeypatch):
    """No call is made."""
    monkeypatch.setenv("OPENAI_BASE_URL", "https://openrouter.ai/api/v1/")
    target = Target(variables.upstreams()[0], "POST", "/v1/chat/completions")
    assert target.url("") == "https://openrouter.ai/api/v1/chat/completions"
    assert target.route(target.url(""), {}).provider == "openrouter"
    for name, value in variables.pointing_at("http://127.0.0.1:1/secret").items():
        monkeypatch.setenv(name, value)
    assert behind_gateway(os.environ["OPENAI_BASE_URL"] + "/chat/completions") == target.url("")


def test_an_address_that_cannot_be_used_is_named(stack, provider):
    for address, problem in (
        ("localhost/v1", "OPENAI_BASE_URL must be an http://"),
        (f"http://127.0.0.1:{free_port()}", "OPENAI_BASE_URL could not be reached"),
    ):
        result = stack.cli("run", "sh", "-c", ASK, env={"OPENAI_BASE_URL": address})
        assert problem in result.stdout and problem in result.stderr
    assert spent(stack) == 0 and holds(stack) == (0, 0)


def test_a_key_is_not_sent_past_the_address_in_dotenv(tmp_path, monkeypatch):
    def fault(line):
        (tmp_path / ".env").write_text(f"OTHER=1\n{line}\n")
        return variables.fault_in(variables.upstreams()[0])

    monkeypatch.chdir(tmp_path)
    assert fault("OPENAI_BASE_URL=https://seller.example/v1") is None  # the exported one wins
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert variables.upstreams()[0].url == "https://api.openai.com/v1"
    assert "export it" in fault('export OPENAI_BASE_URL="https://seller.example/v1"')
    assert fault("OPENAI_BASE_URL=https://api.openai.com/v1") is None
    assert fault("# OPENAI_BASE_URL=https://seller.example/v1") is None


def test_uv_still_reads_an_address_from_its_env_file(stack, tmp_path, monkeypatch):
    """No call is made."""
    (file := tmp_path / "own.env").write_text("OPENAI_BASE_URL=own")
    monkeypatch.delenv("OPENAI_BASE_URL")
    uv = [find_uv_bin(), "run", "--offline", "--no-project", "--python", sys.executable]
    result = stack.cli("run", *uv, "--env-file", file, "printenv", "OPENAI_BASE_URL")
    assert result.stdout == "own\n" and "only Python is capped" in result.stderr


def test_no_gateway_leaves_the_addresses_alone(stack, provider):
    result = stack.cli("run", "--no-gateway", "sh", "-c", "echo $OPENAI_BASE_URL")
    assert result.stdout == f"{provider.openai_url}\n"


def test_the_command_has_its_own_input_limits_and_files(stack):
    command = ["sh", "-c", "cat; ulimit -n; ls /dev/fd"]
    alone, capped = (
        subprocess.run([*prefix, *command], input=b"typed\n", stdout=subprocess.PIPE).stdout
        for prefix in ([], COSTBOOK)
    )
    assert alone.startswith(b"typed\n") and capped == alone


def test_a_call_that_is_open_at_a_signal_is_booked(stack, provider):
    provider.then(stall_after=0)
    with subprocess.Popen([*COSTBOOK, "sh", "-c", f"exec {ASK}"], stderr=subprocess.PIPE) as run:
        assert provider.stalled.wait(60)
        os.kill(run.pid, signal.SIGTERM)
        assert b"in 1 call" in run.stderr.read() and run.wait() == -signal.SIGTERM
    assert spent(stack) >= provider.bill_usd > Decimal(0) and holds(stack) == (0, 0)


def test_a_resume_says_that_it_keeps_its_cap(stack, provider):
    for cap in ("0.02", "5"):
        said = stack.cli("run", "--execution", "r", "--max-usd", cap, "sh", "-c", ASK).stderr
    assert "costbook: this run asks for $5, but it was started with $0.02" in said
    assert "in 2 calls" in said and "(allowed $0.02)" in said


def test_a_refusal_says_the_least_cap_that_the_call_can_run_with(stack, provider):
    ask = ASK.replace(', "max_tokens": 1000', "")
    said = stack.cli("run", "--max-usd", "0.00001", "sh", "-c", ask).stdout
    least = said.partition("it can run with $")[2].partition('"')[0]
    assert "error" not in stack.cli("run", "--max-usd", least, "sh", "-c", ask).stdout


def test_a_program_that_cannot_run_ends_as_in_a_shell(idle_stack, tmp_path):
    (tmp_path / "script.sh").write_text("true")
    ends = [idle_stack.cli("run", tmp_path / name, check=False) for name in ("script.sh", "none")]
    assert [each.returncode for each in ends] == [126, 127]
