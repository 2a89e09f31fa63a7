"""`costbook api`."""

from typing import Annotated

import typer

from costbook.cli.commands.services import Host

app = typer.Typer()


@app.command(rich_help_panel="Run")
def api(
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Run the HTTP API and the dashboard."""
    from costbook.api.service import Api
    from costbook.service.runtime import serve

    serve(Api, host, port)
