"""Lists the commands, loads the one asked for, and turns our errors into one line and a status."""

import importlib
import sys
from collections.abc import Callable

import typer

from costbook.core.errors import CostbookError

Command = typer.Typer | Callable[..., None]

# The summaries are here, by heading, so that --help imports none of the commands.
_COMMANDS = {
    "Run": {
        "up": "Run Postgres, NATS and the services on this machine, until Ctrl-C.",
        "run": "Meter and cap an unmodified program in any language, as one execution.",
        "demo": "Show budgets being enforced on a throwaway stack. Needs no API key.",
        "ledger": "Run a ledger, which writes usage from the stream into Postgres.",
        "enforcer": "Run an enforcer, which answers checks and broadcasts exhaustion.",
        "api": "Run the HTTP API and the dashboard.",
        "gateway": "Run the gateway, which caps any program that takes a base URL and a key.",
        "migrate": "Create the database's schema, or bring it up to date.",
        "asyncapi": (
            "Print the NATS messages as an AsyncAPI document, for workers in other languages."
        ),
    },
    "Budgets and prices": {
        "status": "Show each budget's fullest keys, and whatever needs a person.",
        "budgets": "Set and list budgets, and grant more.",
        "grants": "List what was granted, and take a grant back.",
        "prices": "See and set what models cost.",
        "approvals": "Let paused work go on, or not.",
        "holds": "Unsettled holds: calls that never reported.",
        "stop": "Abort the calls of an execution, thread or tenant, and refuse further ones.",
        "webhooks": "Send budget alerts to a URL, or to Slack.",
    },
    "Finance": {
        "report": "Show spend, net of corrections. Without a range, all of it.",
        "close": "Freeze a month for good. What comes later for it is booked in the open month.",
        "books": "Closed months, the time zone, finance's login.",
        "correct": "Adjust, void or reassign an event, or post a credit.",
        "credits": "List the credits, and take one back.",
        "export": "Write the entries of finance.entries, from one snapshot.",
        "import": "Book history, with the columns of finance.usage. Importing twice adds nothing.",
        "imports": "List the imports, and take one back.",
        "quarantine": "Events that could not be booked.",
        "reconcile": (
            "Compare a provider's daily cost by model with the ledger. Exits with 1 if they differ."
        ),
        "reprice": "Cost past calls again from the price tables, after a wrong or missing price.",
    },
    "Operate": {
        "audit": "List the changes that people have made, newest first.",
        "archive": "Move old closed months' entries to Parquet files, or bring them back.",
        "erase": "Remove a user's or a tenant's names from the ledger. Amounts stay.",
        "backup": "Save the ledger, from one snapshot. Safe while traffic runs.",
        "restore": (
            "Load a backup into an empty database, or a new data folder. It never overwrites."
        ),
        "spool": "Records left on this host by workers that ended.",
        "tokens": "Tokens for the HTTP API, the dashboard and the gateway.",
        "verify": "Check all that follows from the log against it. Exits with 1 if any differs.",
        "rebuild": "Restore all that follows from the log. Safe while traffic runs.",
    },
}
# Every other command is in the module of its own name.
_MODULES = {
    **dict.fromkeys(("ledger", "enforcer", "api", "gateway", "migrate", "asyncapi"), "services"),
    "import": "importing",
    "rebuild": "verify",
    "restore": "backup",
}
_SERVER_PACKAGES = {
    *("alembic", "fastapi", "faststream", "httpx", "prometheus_client", "psycopg"),
    *("psycopg_pool", "pydantic_settings", "sqlalchemy", "uvicorn", "uvloop"),
}


def build(only: str | None = None) -> typer.Typer:
    """With `only`, every other command is listed but not imported."""
    app = typer.Typer(
        help="A cost ledger and budget enforcer for AI agents.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for panel, summaries in _COMMANDS.items():
        for name, summary in summaries.items():
            command = _load(name) if only in (None, name) else typer.Typer()
            if isinstance(command, typer.Typer):
                app.add_typer(
                    command, name=name, help=summary, rich_help_panel=panel, no_args_is_help=True
                )
            else:
                # The options that follow `run PROGRAM` are the program's.
                parsing = {"allow_interspersed_args": name != "run"}
                app.command(name, help=summary, context_settings=parsing)(command)
    return app


def _load(name: str) -> Command:
    module = importlib.import_module(f"costbook.cli.commands.{_MODULES.get(name, name)}")
    function_name = "import_" if name == "import" else name
    command: Command = getattr(module, "group", None) or getattr(module, function_name)
    return command


def main() -> None:
    asked_for = next((word for word in sys.argv[1:] if word != "--"), "")
    try:
        build(only=asked_for)(prog_name="costbook")
    except CostbookError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _SERVER_PACKAGES:
            raise
        sys.exit('error: this command needs the `server` extra: pip install ".[server]"')
