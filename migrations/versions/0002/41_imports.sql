-- Which entries each import added, so that it can be reversed.

create table costbook.imports (
    id bigint generated always as identity primary key,
    at timestamptz not null default now(),
    actor text not null,
    name text not null  -- of the file
);

-- A batch is written under the log's lock, so no other entry lies within it.
create table costbook.import_batches (
    id bigint generated always as identity primary key,
    import_id bigint not null references costbook.imports,
    last_seq bigint,  -- null if 0.1.0 made the import, and its entries cannot be told from others
    entries bigint not null,
    cost_usd numeric not null
);
create index on costbook.import_batches (import_id);

create table costbook.import_reversals (
    import_id bigint primary key references costbook.imports,
    at timestamptz not null default now(),
    actor text not null,
    reason text not null
);

-- 0.1.0 logged only an import's count and cost, as it ended. The entries just before that are its
-- own if they have that count and cost, and begin with a commit.
do $$
declare
    logged record;
    made bigint;
    low bigint;
    high bigint;
    middle bigint;
    is_whole boolean;
begin
    for logged in
        select at, actor, subject[1] as name, (after ->> 'entries')::bigint as entries,
            (after ->> 'cost_usd')::numeric as cost_usd
        from costbook.audit where action = 'import' order by id
    loop
        -- `recorded_at` has no index, but rises with `seq`.
        select 0, coalesce(max(seq), 0) into low, high from costbook.entries;
        while low < high loop
            middle := (low + high + 1) / 2;
            if (select recorded_at from costbook.entries where seq >= middle order by seq limit 1)
                <= logged.at
            then low := middle;
            else high := middle - 1;
            end if;
        end loop;
        select count(*) = logged.entries and coalesce(sum(cost_usd), 0) = logged.cost_usd
            and min(recorded_at) is distinct from (
                select recorded_at from costbook.entries where seq = low - logged.entries
            )
        into is_whole
        from costbook.entries where seq > low - logged.entries and seq <= low;
        insert into costbook.imports (at, actor, name)
        values (logged.at, logged.actor, logged.name) returning id into made;
        insert into costbook.import_batches (import_id, last_seq, entries, cost_usd)
        values (made, case when is_whole then low end, logged.entries, logged.cost_usd);
    end loop;
end $$;

create trigger append_only before update or delete or truncate on costbook.imports
    for each statement execute function costbook.refuse_change();
create trigger append_only before update or delete or truncate on costbook.import_batches
    for each statement execute function costbook.refuse_change();
create trigger append_only before update or delete or truncate on costbook.import_reversals
    for each statement execute function costbook.refuse_change();
