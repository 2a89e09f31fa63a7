"""`costbook run`."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command(rich_help_panel="Run", context_settings={"allow_interspersed_args": False})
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
) -> None:
    """Meter and cap an unmodified Python program, as one execution."""
    from costbook.cli.capped import run_capped
    from costbook.core.money import usd

    options = {
        "lower_output_limit": lower_output_limit,
        "hold_usd": None if hold_usd is None else str(usd(hold_usd, "--hold-usd")),
    }
    cap = None if max_usd is None else usd(max_usd, "--max-usd")
    run_capped(command, options, max_usd=cap, tenant=tenant, workflow=workflow, execution=execution)
