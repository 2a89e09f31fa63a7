"""`costbook demo`."""

import typer

app = typer.Typer()


@app.command(rich_help_panel="Run")
def demo() -> None:
    """Show budgets being enforced on a throwaway stack. Needs no API key."""
    from costbook.cli.demo import scenes
    from costbook.cli.local.signals import interrupt_once
    from costbook.cli.local.stack import LocalStack

    typer.echo("Starting Postgres, NATS and Costbook's services in a temporary folder...")
    with interrupt_once(), LocalStack(budgets=scenes.BUDGETS) as stack:
        scenes.play(stack)
