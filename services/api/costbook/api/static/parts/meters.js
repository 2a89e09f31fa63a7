// Budgets and shares as bars.

import { h } from "../dom.js";
import { count, exact, measured, percent, unit } from "../money.js";
import { fromNow, periodMs } from "../time.js";
import { refuses, tone, usedPercent } from "../tone.js";
import { cost, keyLink, pill } from "./layout.js";

const ACTIONS = {
  pause: "pauses for approval",
  wait: "waits",
  warn: "only warns",
  none: "only counts",
};

const piece = (share) => h("span", { "--share": `${Math.max(0, Math.min(share, 100))}%` });

/** At the period's pace so far. Too early in it, that says nothing. */
function forecast({ period, resets_at, measure, spent, limit }) {
  if (!resets_at || measure === "in_flight" || exact(spent) <= 0n) return null;
  const end = Date.parse(resets_at);
  const length = periodMs(period, end);
  const elapsed = Date.now() - (end - length);
  if (elapsed < length / 50) return null;
  const projected = (exact(spent) * BigInt(length)) / BigInt(elapsed);
  if (projected <= exact(limit))
    return `on pace for ${measured(measure, projected)}${unit(measure)}`;
  const lasts = Number((exact(limit) * BigInt(elapsed)) / exact(spent));
  return lasts > elapsed ? `on pace to run out ${fromNow(end - length + lasts)}` : null;
}

export function meter(label, { state, condition }) {
  const { measure, spent, limit, held, unsettled } = state;
  const used = usedPercent(state);
  const amounts = `of ${measured(measure, limit)}${unit(measure)}`;
  const about = [
    `${count(Math.floor(used))}%`,
    unsettled && `${measured(measure, unsettled)} unsettled`,
    held && `${measured(measure, held)} held`,
    !refuses(condition) && forecast(state),
  ];
  const bar = {
    role: "meter",
    "aria-label": `${state.budget}, ${state.key}`,
    "aria-valuenow": Math.min(Math.floor(used), 100),
  };
  return h(
    `li.${tone({ state, condition })}`,
    h(
      "div.line",
      h("span.clip", label),
      h("span", measured(measure, spent), h("span.muted", ` ${amounts}`)),
    ),
    h("div.bar", bar, piece(used), piece(percent(held, limit))),
    h(
      "p.forecast",
      refuses(condition) && [pill(condition), " "],
      about.filter(Boolean).join(" · "),
    ),
  );
}

export function describe({ scope, period = "none", action, resets_at }) {
  const parts = [`Each ${scope}${period === "none" ? "" : `, per ${period}`}`, ACTIONS[action]];
  return [...parts, resets_at && `resets ${fromNow(resets_at)}`].filter(Boolean).join(" · ");
}

/** A budget's fullest counters. */
export function counters(status) {
  const rows = status.counters.map(({ tenant, key, condition, limits, spent_usd }) => {
    const label = [
      keyLink(status.scope, tenant, key),
      tenant && status.scope !== "tenant" && h("span.muted", ` ${tenant}`),
    ];
    if (!limits.length) return h("li", h("div.line", h("span.clip", label), cost(spent_usd)));
    return limits.map((each) =>
      meter(label, condition === "stopped" ? { ...each, condition } : each),
    );
  });
  const unchecked = exact(status.unattributed_usd) > 0n && [
    cost(status.unattributed_usd),
    ` had no ${status.scope}, and so no limit here.`,
  ];
  return h(
    "ul.meters",
    rows.length ? rows : h("li.muted", "Nothing counted in this period."),
    unchecked && h("li", h("p.forecast", unchecked)),
  );
}

/** `items` are [label, amount], dearest first. */
export function ranking(items) {
  const row = ([label, amount]) =>
    h(
      "li",
      h("div.line", h("span.clip", label), cost(amount)),
      h("div.bar", piece(percent(amount, items[0][1]))),
    );
  return h("ul.meters", items.length ? items.map(row) : h("li.muted", "Nothing yet."));
}
