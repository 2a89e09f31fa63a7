-- A gateway key makes model calls for one tenant, and may say more of whose calls they are.
alter table costbook.tokens
    drop constraint tokens_role_check,
    add constraint tokens_role_check
        check (role in ('admin', 'worker', 'viewer', 'thread', 'gateway')),
    add column app text collate "C",
    add column "user" text collate "C",
    add column agent text collate "C",
    add column tags jsonb,
    add column models text[],  -- null: any model
    add constraint gateway_keys_have_a_tenant check (role <> 'gateway' or tenant is not null);

-- Tenants share a provider's account, so the gateway notes whose each stored response or item is.
create table costbook.stored_ids (
    upstream text collate "C",
    id text collate "C",
    tenant text collate "C" not null,
    created_at timestamptz not null default now(),
    primary key (upstream, id)
);
create index on costbook.stored_ids (created_at);
