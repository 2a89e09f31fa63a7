"""What 0.2 adds: the SQL files in 0002/, in order of name."""

from pathlib import Path

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for path in sorted((Path(__file__).parent / revision).glob("*.sql")):
        script = path.read_text(encoding="utf-8")
        op.get_bind().exec_driver_sql(script, execution_options={"no_parameters": True})
