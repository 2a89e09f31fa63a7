"""Runs a program inside one execution, on a ledger that is found or started for it."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from costbook.cli.local.child import try_lock
from costbook.cli.local.signals import handling, interrupt_once
from costbook.cli.output import escaped, to_stderr
from costbook.cli.private_gateway.listener import private_gateway
from costbook.core.admission.requests import Check
from costbook.core.errors import InvalidInputError, UnavailableError
from costbook.core.money import ZERO, dollars, usd
from costbook.sdk import Client, Run, metering, outer_run
from costbook.sdk.metering.meter import OPTIONS_VARIABLE
from costbook.wire import environment
from costbook.wire.codec import build

_STARTUP = Path(metering.__file__).with_name("startup")
_FORWARDED = (
    *(signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2),
)
_FLUSH_SECONDS = 30
_START_SECONDS = 120
_NO_CALLS = (
    "nothing was metered. If the command did call a model, that call was refused, failed or was "
    "not capped. Outside Python, only calls to the address in OPENAI_BASE_URL, ANTHROPIC_BASE_URL "
    "or GOOGLE_GEMINI_BASE_URL are capped, and not those to one in the program's code or settings."
)


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")
    ],
    max_usd: Annotated[
        str | None, typer.Option(metavar="USD", help="The cap. Budgets apply as well.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose spend it is.")] = None,
    workflow: Annotated[
        str | None, typer.Option(metavar="NAME", help="Picks its execution budget.")
    ] = None,
    execution: Annotated[
        str | None, typer.Option(metavar="ID", help="Names the execution, or resumes it.")
    ] = None,
    lower_output_limit: Annotated[
        bool,
        typer.Option("--lower-output-limit", help="Shorten an answer that would not fit the cap."),
    ] = False,
    hold_usd: Annotated[
        str | None,
        typer.Option(metavar="USD", help="The worst case of an image, a recording or a batch."),
    ] = None,
    no_gateway: Annotated[
        bool,
        typer.Option("--no-gateway", help="Leave the base URLs alone, and so cap only Python."),
    ] = False,
) -> None:
    options: dict[str, Any] = {
        "lower_output_limit": lower_output_limit,
        "hold_usd": None if hold_usd is None else str(usd(hold_usd, "--hold-usd")),
    }
    cap = None if max_usd is None else usd(max_usd, "--max-usd")
    if shutil.which(command[0]) is None:
        _exit_as_a_shell_would(command[0])
    warnings.showwarning = lambda message, *_: _say(escaped(str(message)))
    if not no_gateway and (no_gateway := _is_uv_with_env_file(command)):
        _say("only Python is capped, since the gateway's base URLs would override uv's env file")
    with interrupt_once(), _ledger(), Client() as book:
        with book.run(max_usd=cap, tenant=tenant, workflow=workflow, execution=execution) as capped:
            paths = filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH")))
            variables = os.environ | {
                outer_run.VARIABLE: capped.context(),
                OPTIONS_VARIABLE: json.dumps(options),
                "PYTHONPATH": os.pathsep.join(paths),
            }
            with contextlib.ExitStack() as gateways:
                if not no_gateway:
                    variables |= gateways.enter_context(private_gateway(book, options, _say))
                status = _wait_for(command, variables)
            try:
                book.flush(_FLUSH_SECONDS)  # also sends what a killed process left in its spool
            except UnavailableError as error:
                _say(f"the report may be incomplete: {error}")
        report, held_usd = capped.report, _still_held(capped)
        if report.calls or not held_usd:
            _say("\n".join(map(escaped, str(report).splitlines())) if report.calls else _NO_CALLS)
        if held_usd:
            _say(f"{dollars(held_usd)} is still held, for calls whose usage has not been seen")
    if status < 0:  # a signal ended the program, so end with the same one
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _exit_as_a_shell_would(program: str) -> NoReturn:
    exists = os.sep in program and os.path.exists(program)
    hint = f"; try `python {program}`" if program.endswith(".py") else ""
    problem = "it is not executable" if exists else "no such program"
    to_stderr(f"error: cannot run {program}: {problem}{hint}")
    sys.exit(126 if exists else 127)


def _is_uv_with_env_file(command: list[str]) -> bool:
    """uv skips a line whose variable is set, so the script would call the wrong provider."""
    has_file = os.environ.get("UV_ENV_FILE") or any(w.startswith("--env-file") for w in command)
    return Path(command[0]).name in ("uv", "uvx") and bool(has_file)


def _still_held(capped: Run) -> Decimal:
    """As for a batch that nobody has read, or the open calls of a program that was killed."""
    _, request = build(Check, capped.fields | {"detail": True, "quiet": True})
    try:
        states = capped.engine.block(capped.engine.ask(request)).budgets or ()
    except UnavailableError:
        return ZERO
    own = (each for each in states if each.scope == "execution" and each.measure == "usd")
    return max((each.held + each.unsettled for each in own), default=ZERO)


def _say(text: str) -> None:
    to_stderr(f"costbook: {text}")


def _wait_for(command: list[str], variables: dict[str, str]) -> int:
    early: list[int] = []
    process: subprocess.Popen[bytes] | None = None

    def forward(number: int, _: object) -> None:
        if process is None:
            early.append(number)
        elif not (number in (signal.SIGINT, signal.SIGQUIT) and _in_foreground()):
            process.send_signal(number)

    # A signal that is ignored, as under nohup, stays ignored in the command.
    numbers = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
    with handling(numbers, forward):
        try:
            process = subprocess.Popen(command, env=variables, close_fds=False)
        except OSError as error:
            raise InvalidInputError(f"cannot run {command[0]}: {error.strerror}") from None
        for number in early:
            process.send_signal(number)
        return process.wait()


def _in_foreground() -> bool:
    """In the foreground the terminal sends Ctrl-C to the command, so it must not be forwarded."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _ledger() -> Iterator[None]:
    """Starts the local ledger unless one is named or running. It stops once no command uses it."""
    if any(os.environ.get(name) for name in environment.SERVERS):
        yield
        return
    folder = environment.data_dir()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as cleanup, (folder / "run.lock").open("a") as users:
        with (folder / "run-start.lock").open("a") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            fcntl.flock(users, fcntl.LOCK_SH)
            if started := not _is_running(folder):
                from costbook.cli.local.stack import LocalStack

                _say("starting the local ledger; `costbook up` would keep it running")
                cleanup.enter_context(LocalStack(folder))
        try:
            yield
        finally:
            if started:
                if not try_lock(users):
                    _say("waiting for the other commands that use this ledger")
                    fcntl.flock(users, fcntl.LOCK_EX)
                cleanup.close()


def _is_running(folder: Path) -> bool:
    """Waits for a `costbook up` that is still starting."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        with (folder / "up.lock").open("a") as lock:
            if try_lock(lock):
                return False
        if (folder / "env").is_file():
            return True
        time.sleep(0.1)
    raise UnavailableError(f"the local ledger in {folder} is running, but not ready")
