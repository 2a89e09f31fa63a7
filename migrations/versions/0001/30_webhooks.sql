-- Not among the settings: the address and the secret must stay out of the audit log.
create table costbook.webhooks (
    id bigint generated always as identity primary key,
    name text collate "C" not null unique,
    url text not null,
    secret text not null,
    form text not null,
    kinds text[] not null,
    tenant text collate "C",  -- null: every notice
    delivered_at timestamptz,
    last_error text  -- of the latest attempt
);

-- No foreign key: removing a webhook must never fail a batch of the ledger.
create table costbook.deliveries (
    seq bigint generated always as identity primary key,
    id uuid not null default gen_random_uuid(),
    webhook bigint not null,
    status text not null default 'pending' check (status in ('pending', 'delivered', 'failed')),
    attempts integer not null default 0,
    queued_at timestamptz not null default now(),
    due_at timestamptz not null default now(),
    error text,
    notice json  -- null for a test
);
create index on costbook.deliveries (webhook, due_at, seq) where status = 'pending';

create function costbook.queue_deliveries() returns trigger language plpgsql as $$
begin
    insert into costbook.deliveries (webhook, notice)
    select webhook.id, (notice.body::jsonb || jsonb_build_object('id', notice.id))::json
    from costbook.webhooks as webhook join new_notices as notice
        on notice.body ->> 'kind' = any (webhook.kinds)
        and (webhook.tenant is null or notice.body ->> 'tenant' = webhook.tenant)
    order by notice.id;
    return null;
end $$;

create trigger queue_deliveries after insert on costbook.notices
    referencing new table as new_notices
    for each statement execute function costbook.queue_deliveries();
