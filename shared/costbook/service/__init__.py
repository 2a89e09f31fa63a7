"""What the ledger, the enforcer and the API share as long-running processes."""
