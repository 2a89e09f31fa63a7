"""Runs the local stack in the foreground."""

import contextlib
import shlex
import time
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from costbook.cli.files import read_file
from costbook.cli.local.signals import interrupt_once
from costbook.cli.local.stack import LocalStack
from costbook.core.errors import InvalidInputError
from costbook.gateway.proxy.usual import described
from costbook.gateway.settings import read_settings
from costbook.wire import environment


def up(
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="Where to keep the data. By default your data folder, where clients look.",
        ),
    ] = None,
    budgets: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A budgets file to apply."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The API's port. By default last time's, or any."),
    ] = None,
    gateway_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The gateway's port. By default last time's, or any."),
    ] = None,
) -> None:
    content = read_file(budgets) if budgets else None
    try:
        stack = LocalStack(
            data or environment.data_dir(),
            budgets=content,
            port=port,
            with_gateway=True,
            gateway_port=gateway_port,
        )
    except InvalidInputError as error:
        raise InvalidInputError(f"{budgets}: {error}") from None

    with interrupt_once(), contextlib.suppress(KeyboardInterrupt), stack:
        typer.echo(f"Costbook is ready. Its data and logs are in {stack.folder}.")
        typer.echo(_how_to_connect(stack.folder))
        typer.echo(f"The dashboard, signed in as an admin: {stack.sign_in_link}")
        typer.echo(f"The gateway, for any language: {stack.env['COSTBOOK_GATEWAY_URL']}")
        typer.echo(
            f"  There, {described([each.name for each in read_settings().named_upstreams()])}."
        )
        typer.echo("Press Ctrl-C to stop.")
        while True:
            time.sleep(1)


def _how_to_connect(folder: Path) -> str:
    if folder == Path(platformdirs.user_data_dir("costbook")).resolve():
        return "Your programs and the other commands find it by themselves."
    return f"To use it from another shell: export COSTBOOK_DATA_DIR={shlex.quote(str(folder))}"
