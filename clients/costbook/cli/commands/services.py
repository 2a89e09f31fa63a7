"""Commands that run one part of Costbook, against the servers that COSTBOOK_* names."""

import json
from typing import Annotated

import typer

Host = Annotated[str, typer.Option(help="The address to listen on.")]
ProbePort = Annotated[
    int | None, typer.Option(min=1, max=65535, help="Serve /livez, /readyz and /metrics here.")
]


def ledger(host: Host = "127.0.0.1", port: ProbePort = None) -> None:
    from costbook.ledger.app import create_ledger
    from costbook.service.server import serve

    serve(create_ledger, host, port)


def enforcer(host: Host = "127.0.0.1", port: ProbePort = None) -> None:
    from costbook.enforcer.app import create_enforcer
    from costbook.service.server import serve

    serve(create_enforcer, host, port)


def api(
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    from costbook.api.service import create_api
    from costbook.service.server import serve

    serve(create_api, host, port)


def gateway(
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8100,
) -> None:
    from costbook.gateway.service import serve

    serve(host, port)


def migrate() -> None:
    from costbook.store.migrate import migrate

    migrate()
    typer.echo("The schema is up to date.")


def asyncapi() -> None:
    from costbook.wire.asyncapi import document

    typer.echo(json.dumps(document(), indent=1))
