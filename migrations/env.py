"""Run by `costbook migrate`, which supplies the connection and holds the lock."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table_schema="costbook"
)
context.run_migrations()
