-- Only a secret's SHA-256 is kept. Secrets are random, so a slow hash would add nothing.
create table costbook.tokens (
    digest bytea primary key,
    name text collate "C" not null,
    role text not null check (role in ('admin', 'worker', 'viewer', 'thread')),
    tenant text collate "C",  -- null: every tenant
    thread text collate "C",
    issuer bytea references costbook.tokens,  -- a thread token ends with the one that made it
    created_at timestamptz not null default now(),
    created_by text not null,
    expires_at timestamptz,
    revoked_at timestamptz,
    constraint thread_tokens_are_narrow check (
        (role = 'thread') = (thread is not null)
        and (role <> 'thread' or (tenant, issuer, expires_at) is not null)
    )
);
create unique index tokens_name on costbook.tokens (name, coalesce(tenant, ''))
    where role <> 'thread' and revoked_at is null;
create index on costbook.tokens (expires_at) where role = 'thread';
create index on costbook.tokens (issuer) where issuer is not null;

-- For the summary of a thread.
create index on costbook.executions (thread) where thread is not null;
