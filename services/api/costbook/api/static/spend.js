// The overview's figures. Each series is asked for by itself, so the answers stay small
// however many tenants there are.

import { get } from "./api.js";
import { exact, sum } from "./money.js";

const HOUR_MS = 36e5;
const DAY_MS = 24 * HOUR_MS;
const SERIES = 5;
const SPENDERS = 6;
const GROUPS = { model: ["model", "service"], user: ["user", "tenant"] };

export async function loadSpend({ range, tenant, by, top }) {
  const days = { "30d": 30, "7d": 7 }[range];
  const thisHour = Math.floor(Date.now() / HOUR_MS) * HOUR_MS;
  const span = days ? { days } : { since: iso(thisHour - 23 * HOUR_MS), timezone: "UTC" };
  const ask = (query) => get("spend", { ...span, tenant, ...query });
  const grain = days ? "day" : "hour";
  const names = GROUPS[by] ?? [by];
  const [whole, dearest, spenders] = await Promise.all([
    ask({ by: grain }),
    ask({ by: names.join(), limit: SERIES }),
    ask({ by: (GROUPS[top] ?? [top]).join(), limit: SPENDERS }),
  ]);

  const back = (days ?? 1) * DAY_MS;
  const earlier = {
    since: iso(Date.parse(whole.since) - back),
    until: iso(thisHour + HOUR_MS - back),
  };
  const where = ({ keys }) => names.map((name, index) => `${name}=${keys[index] ?? ""}`);
  const [before, ...parts] = await Promise.all([
    get("spend", { tenant, ...earlier }),
    ...dearest.rows.map((row) => ask({ by: grain, where: where(row) })),
  ]);

  const { labels, place } = days ? daily(whole, days) : hourly(whole);
  function amounts({ rows }) {
    const found = labels.map(() => 0n);
    for (const row of rows)
      found[Math.min(place(row.keys[0]), labels.length - 1)] += exact(row.cost_usd);
    return found;
  }
  const series = parts.map((part, colour) => {
    const name = dearest.rows[colour].keys.filter(Boolean).join(" ") || `No ${by}`;
    return { name, colour, amounts: amounts(part) };
  });
  if (dearest.more) {
    const rest = amounts(whole).map(
      (all, index) => all - sum(series.map((each) => each.amounts[index])),
    );
    series.push({ name: "Other", colour: SERIES, amounts: rest });
  }
  const note = days ? `By day, in ${whole.timezone}` : "By hour, in your time zone";
  return { labels, series, note, times: whole.rows, top: spenders.rows, before: before.rows[0] };
}

const iso = (ms) => new Date(ms).toISOString();

function daily({ since, timezone }, days) {
  const first = Date.parse(new Date(since).toLocaleDateString("sv", { timeZone: timezone }));
  const { format } = new Intl.DateTimeFormat([], {
    month: "short",
    day: "numeric",
    timeZone: "UTC",
  });
  const labels = Array.from({ length: days }, (_, index) => format(first + index * DAY_MS));
  return { labels, place: (day) => (Date.parse(day) - first) / DAY_MS };
}

function hourly({ since }) {
  const first = Date.parse(since);
  const { format } = new Intl.DateTimeFormat([], { timeStyle: "short" });
  const labels = Array.from({ length: 24 }, (_, index) => format(first + index * HOUR_MS));
  return { labels, place: (hour) => (Date.parse(hour) - first) / HOUR_MS };
}
