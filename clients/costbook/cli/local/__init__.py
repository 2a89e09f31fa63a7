"""Runs Postgres, NATS and the services on this machine, as child processes."""
