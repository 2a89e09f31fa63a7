"""What travels over NATS, and how a process finds its servers."""
