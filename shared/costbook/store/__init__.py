"""Everything that reads or writes Postgres."""
