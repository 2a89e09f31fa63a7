create schema finance;

create view finance.usage as
select id, tenant, app, "user", agent, workflow, thread, execution, ancestors, caller, category,
    phase, tags, trace_id, span_id, provider, model, service, response_id, response_model,
    service_tier, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
    cache_write_1h_tokens, reasoning_tokens, input_audio_tokens, output_audio_tokens,
    cache_audio_read_tokens, web_searches, units, duration_ms, cost_usd, cost_source, price_entry,
    charges, cleanup, occurred_at, recorded_at, counted_at, booked_month
from costbook.entries where kind = 'usage';
