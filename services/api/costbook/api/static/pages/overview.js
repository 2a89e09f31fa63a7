import { get, session } from "../api.js";
import { h } from "../dom.js";
import { compact, count, counted, dollars, exact, percent, sum } from "../money.js";
import { approvalBanner } from "../parts/approvals.js";
import { chart } from "../parts/chart.js";
import {
  banner,
  card,
  choice,
  cost,
  empty,
  figures,
  heading,
  link,
  tenantFilter,
} from "../parts/layout.js";
import { live } from "../parts/live.js";
import { counters, describe, ranking } from "../parts/meters.js";
import { loadSpend } from "../spend.js";
import { needsAttention } from "./attention.js";

const RANGES = { "30d": "30 days", "7d": "7 days", "24h": "24 hours" };
const FIRST_CALL = `from costbook.sdk import Client

with Client() as book:
    book.record(tenant="acme", model="openai:gpt-4.1",
                input_tokens=1200, output_tokens=300)`;

export function overview(visit) {
  const { tenant } = visit.query;
  const one = tenant || session.me.tenant;
  const [range, rangeChoice] = choice(visit, "range", "Range", RANGES);
  const [by, byChoice] = choice(visit, "by", "Split by", {
    model: "Model",
    ...(one ? { app: "App" } : { tenant: "Tenant" }),
  });
  const spenders = { ...(one ? {} : { tenant: "Tenant" }), user: "User", workflow: "Workflow" };
  const [top, topChoice] = choice(visit, "top", "Spenders", spenders);

  const loadStatus = shared(async () => ({
    ...(await get("status", { tenant, limit: 3 })),
    at: null,
  }));
  const spend = (data) => {
    if (!data.times.length) return card({}, firstCall(range));
    const named = ({ keys }) => {
      if (top === "tenant") return link("overview", { range, tenant: keys[0] }, keys[0]);
      return [keys[0] ?? `No ${top}`, keys[1] && !one && h("span.muted", ` ${keys[1]}`)];
    };
    return [
      totals(data, RANGES[range]),
      h(
        "div.split",
        card(
          { title: "Spend over time", note: data.note, actions: byChoice },
          chart(data.labels, data.series),
        ),
        card(
          { title: "Top spenders", actions: topChoice },
          ranking(data.top.map((row) => [named(row), row.cost_usd])),
        ),
      ),
    ];
  };
  return [
    heading(one ? `Overview of ${one}` : "Overview", null, tenantFilter(visit), rangeChoice),
    live(visit.signal, loadStatus, (status) => alerts(status, tenant)),
    live(visit.signal, () => loadSpend({ range, tenant, by, top }), spend),
    live(visit.signal, loadStatus, (status) => budgets(status, tenant)),
  ];
}

/** Those who ask while an answer is on its way get that one. */
function shared(load) {
  let pending;
  return () => (pending ??= load().finally(() => (pending = null)));
}

function firstCall(range) {
  const text = "Record a call, and it shows here within seconds. From Python:";
  return empty(`Nothing was spent in the last ${RANGES[range]}`, text, h("pre", FIRST_CALL));
}

function totals({ times, before }, span) {
  const total = (name) => times.reduce((all, row) => all + row[name], 0);
  const spent = sum(times.map((row) => row.cost_usd));
  const estimated = sum(times.map((row) => row.estimated_usd));
  const [calls, unpriced, input] = ["calls", "unpriced_calls", "input_tokens"].map(total);
  const change = Math.round(percent(spent - exact(before.cost_usd), before.cost_usd));
  const trend = `${change < 0 ? "Down" : "Up"} ${count(Math.abs(change))}% on the ${span} before`;
  return figures(
    ["Spend", cost(spent), exact(before.cost_usd) ? trend : `In the last ${span}`],
    [
      "Calls",
      count(calls),
      unpriced ? `${count(unpriced)} unpriced, and left out of spend` : "All priced",
    ],
    [
      "Tokens",
      compact(input + total("output_tokens")),
      `${Math.round(percent(total("cache_read_tokens"), input))}% of input from cache`,
    ],
    [
      "Cost of a call",
      dollars(spent / BigInt(Math.max(calls - unpriced, 1))),
      estimated ? `${dollars(estimated)} of spend is estimated` : "On average",
    ],
  );
}

function alerts(status, tenant) {
  const shown = status.approvals.slice(0, 2);
  const further = status.attention.pending_approvals - shown.length;
  const rest = [
    further > 0 && counted(further, "further approval"),
    ...needsAttention(status.attention),
  ].filter(Boolean);
  return [
    shown.map((each) => approvalBanner(each.approval)),
    rest.length > 0 &&
      banner(
        "amber",
        [h("strong", "Needs attention. "), rest.join(" · ")],
        link("attention", { tenant }, "Review"),
      ),
  ];
}

function budgets(status, tenant) {
  if (!status.budgets.length) {
    const text = "Calls are counted, but nothing limits them.";
    return card({}, empty("No budget applies", text, link("budgets", {}, "Go to budgets")));
  }
  const one = (each) =>
    card(
      {
        title: each.name,
        note: describe(each),
        actions: each.more && link("budgets", { tenant }, "More"),
      },
      counters(each),
    );
  return h("div.tiles", status.budgets.map(one));
}
