"""The ledger: takes usage from the stream into Postgres."""
