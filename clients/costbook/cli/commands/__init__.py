"""One module per group of commands, each with a Typer named `app`.

Server packages are imported inside the commands, so that `--help` is quick and works
on the base install.
"""
