"""NATS names. No subject ever holds a user's text."""

STREAM = "COSTBOOK"
CONSUMER = "ledger"

USAGE = "costbook.usage"  # worker to stream
CHECK = "costbook.check"  # worker to enforcer, request and reply
HELLO = "costbook.hello"  # worker to any service, request and reply
NOTICES = "costbook.notices"  # enforcer to everyone
WAKE = "costbook.internal.wake"  # to the enforcer: there are notices to broadcast
RECORDED = "costbook.internal.recorded"  # to the API: there are new events

RECEIPT_HEADER = "Costbook-Receipt-To"
BRIEF_HEADER = "Costbook-Brief"  # any value: leave the budgets' states out of the receipts
RECEIPT_PREFIX = "costbook.receipts."
REPLY_PREFIX = "_INBOX."
# Apart from the workers' inboxes, so that a worker cannot read what the stream delivers.
SERVICE_INBOX = "costbook.internal.inbox"

WORKER_MAY_PUBLISH = (USAGE, CHECK, HELLO)
WORKER_MAY_SUBSCRIBE = (NOTICES, RECEIPT_PREFIX + ">", REPLY_PREFIX + ">")
