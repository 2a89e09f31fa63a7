-- The keys that changes were sent with. A row commits with its change.
create table costbook.idempotency_keys (
    key bytea primary key,  -- a digest of the key, and of the tenant and role that sent it
    content bytea not null,  -- a digest of the key and the request
    at timestamptz not null default now(),
    for_good boolean not null,  -- and then its answer names no tenant or user
    answer text  -- JSON; null if it held a secret, or was erased
);
create index on costbook.idempotency_keys (at) where not for_good;

alter table costbook.grants add idempotency_key text collate "C";
create index on costbook.grants (idempotency_key) where idempotency_key is not null;
