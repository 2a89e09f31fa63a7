"""`costbook demo`."""

import contextlib
from typing import Annotated

import typer

app = typer.Typer()


@app.command(rich_help_panel="Run")
def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Then keep running, with lifelike data and a dashboard.")
    ] = False,
) -> None:
    """Show budgets being enforced on a throwaway stack. Needs no API key."""
    from costbook.cli.demo import company, scenes
    from costbook.cli.local.signals import interrupt_once
    from costbook.cli.local.stack import LocalStack

    typer.echo("Starting Postgres, NATS and Costbook's services in a temporary folder...")
    with interrupt_once(), LocalStack(budgets=scenes.BUDGETS) as stack:
        scenes.play(stack)
        if not keep:
            typer.echo("To look around its dashboard: costbook demo --keep")
            return
        with contextlib.suppress(KeyboardInterrupt):
            typer.echo("\nMaking up two months of a small company's agents...")
            company.run(stack, typer.echo)
