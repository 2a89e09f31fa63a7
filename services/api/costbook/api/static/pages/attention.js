// Everything that waits for a person.

import { get, path, session } from "../api.js";
import { h } from "../dom.js";
import { count, counted, dollars } from "../money.js";
import { approvalBanner } from "../parts/approvals.js";
import { ask } from "../parts/form.js";
import { ago, button, card, cost, empty, heading, pill, tenantFilter } from "../parts/layout.js";
import { live } from "../parts/live.js";
import { editPrice } from "../parts/price-forms.js";
import { stopBanner } from "../parts/stops.js";
import { table } from "../parts/table.js";
import { catalogueAge } from "./prices.js";

const SHOWN = 50;

export function needsAttention(found) {
  return [
    found.unpriced_calls && counted(found.unpriced_calls, "unpriced call"),
    found.quarantined && counted(found.quarantined, "quarantined event"),
    found.unsettled_holds &&
      `${counted(found.unsettled_holds, "unsettled hold")} of ${dollars(found.unsettled_usd)}`,
    found.stops && counted(found.stops, "stop"),
    found.failing_webhooks && counted(found.failing_webhooks, "failing webhook"),
  ].filter(Boolean);
}

export function attention(visit) {
  const query = { tenant: visit.query.tenant, limit: SHOWN };
  async function load() {
    const [status, holds, events] = await Promise.all(
      ["status", "unsettled", "quarantine"].map((list) => get(list, query)),
    );
    return { ...status, at: null, budgets: null, holds: holds.items, events: events.items };
  }
  return [
    heading("Attention", "What waits for a person", tenantFilter(visit)),
    live(visit.signal, load, sections),
  ];
}

function sections({ approvals, stops, inexact, holds, events, catalogue, attention: totals }) {
  const section = (title, note, columns, items, total = items.length) =>
    items.length > 0 &&
    card(
      { title, note, actions: total > items.length && pill(`${items.length} of ${count(total)}`) },
      table(columns, items),
    );
  const webhooks = `${counted(totals.failing_webhooks, "webhook")} could not be reached. See why: costbook webhooks list`;
  const found = [
    ...approvals.map((each) => approvalBanner(each.approval)),
    ...stops.map(stopBanner),
    catalogue?.old && catalogueAge(catalogue),
    section(
      "Calls without an exact cost",
      "In the last 30 days. A new price applies to them once they are repriced.",
      inexactColumns(),
      inexact,
    ),
    section(
      "Unsettled holds",
      "Their workers went silent. They count as spent until their usage arrives, or you clear them.",
      holdColumns(),
      holds,
      totals.unsettled_holds,
    ),
    section(
      "Quarantine",
      "Events that could not be booked. Nothing of them is counted.",
      eventColumns(),
      events,
      totals.quarantined,
    ),
    totals.failing_webhooks > 0 && card({ title: "Webhooks" }, webhooks),
  ].filter(Boolean);
  const calm =
    "Paused work, stops, unpriced calls, unsettled holds and quarantined events show here.";
  return found.length ? found : card({}, empty("Nothing needs attention", calm));
}

const nameOf = ({ provider, model, service }) =>
  model ? [provider, model].filter(Boolean).join(":") : service;

function inexactStatus({ reprice_command, cost_source, cost_usd }) {
  if (reprice_command) return pill("to reprice", "amber");
  return pill(cost_source, cost_usd === null ? "red" : "amber");
}

function nextStep(calls) {
  if (calls.reprice_command) return h("code", calls.reprice_command);
  const name = nameOf(calls);
  return calls.model && !calls.has_price && button("Set a price", name, () => editPrice({ name }));
}

const inexactColumns = () => [
  ["Called", nameOf],
  ["Status", inexactStatus],
  ["Calls", (each) => count(each.calls), "number"],
  ["Counted as", (each) => each.cost_usd && cost(each.cost_usd), "number"],
  session.operator && ["Next", nextStep, "prose"],
];

function clear({ id, tenant = "default" }) {
  ask({
    title: "Clear this hold?",
    text: "Do so only if the call cost nothing. Its amount is free to spend again.",
    action: "Clear",
    done: "The hold is cleared.",
    submit: (_, send) => send("DELETE", path`unsettled/${id}`, {}, { tenant }),
  });
}

const holdColumns = () => [
  ["Called", (hold) => nameOf(hold) ?? hold.id],
  ["Tenant", (hold) => hold.tenant ?? "default"],
  ["Admitted", (hold) => ago(hold.admitted_at)],
  ["Held", (hold) => hold.usd && cost(hold.usd), "number"],
  session.operator && ["", (hold) => button("Clear", hold.id, () => clear(hold)), "number"],
];

function retry({ id, body, reason }) {
  ask({
    title: "Retry this event",
    text: h("div.stack", h("p", reason), h("pre", body)),
    fields: [
      {
        name: "changes",
        label: "Fields to change, as JSON",
        placeholder: '{"cost_usd": "1.50"}',
        lines: 2,
        wide: true,
      },
    ],
    action: "Retry",
    done: ({ receipts }) =>
      receipts.some((each) => each.status === "recorded")
        ? "The event is booked."
        : "The event was booked already.",
    submit: ({ changes }, send) =>
      send("POST", `quarantine/${id}/retry`, { changes: JSON.parse(changes ?? "{}") }),
  });
}

function dismiss({ id, body }) {
  ask({
    title: "Dismiss this event?",
    text: h("pre", body),
    fields: [
      {
        name: "reason",
        label: "Reason",
        hint: "It stays on record, and is never booked.",
        wide: true,
      },
    ],
    action: "Dismiss",
    done: "The event is dismissed.",
    submit: ({ reason }, send) =>
      send("POST", `quarantine/${id}/dismiss`, { reason: reason ?? "" }),
  });
}

const eventColumns = () => [
  ["Event", (each) => each.event_id],
  ["Tenant", (each) => each.tenant],
  ["Why", (each) => each.reason, "prose"],
  ["Arrived", (each) => ago(each.at)],
  session.operator && [
    "",
    (each) =>
      h(
        "div.row",
        button("Dismiss", each.id, () => dismiss(each)),
        button("Retry", each.id, () => retry(each)),
      ),
  ],
];
