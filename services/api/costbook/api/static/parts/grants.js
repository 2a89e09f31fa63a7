// The grants that have been made, and taking one back.

import { path, session } from "../api.js";
import { h } from "../dom.js";
import { counted, exact, round } from "../money.js";
import { ask } from "./form.js";
import { ago, button, card, pill } from "./layout.js";
import { pagedTable } from "./table.js";

const keyOf = ({ tenant, execution, key }) =>
  [...new Set([tenant, execution, key].filter(Boolean))].join(" / ");

const amountOf = ({ usd, tokens, calls }) =>
  [exact(usd) && round(usd), tokens && counted(tokens, "token"), calls && counted(calls, "call")]
    .filter(Boolean)
    .join(", ");

function reverse(grant) {
  ask({
    title: "Reverse this grant?",
    text:
      `${grant.budget} will allow ${keyOf(grant)} ${amountOf(grant)} less. ` +
      "What was spent stays spent, so this may abort calls.",
    fields: [{ name: "reason", label: "Reason", wide: true }],
    action: "Reverse",
    done: "The grant is reversed.",
    submit: ({ reason }, send) =>
      send("POST", path`grants/${grant.id}/reverse`, { reason: reason ?? "" }),
  });
}

const statusOf = ({ status, reversed_by }) =>
  pill(reversed_by ? `reversed by ${reversed_by}` : status, status === "active" ? "green" : "");

const columns = () => [
  ["Made", (each) => ago(each.at)],
  ["By", (each) => each.actor, "wrap"],
  ["Budget", (each) => each.budget, "wrap"],
  ["Key", keyOf, "wrap"],
  ["Amount", amountOf, "number"],
  ["Reason", (each) => each.reason, "prose"],
  ["Status", statusOf],
  session.operator && [
    "",
    (each) => each.status === "active" && button("Reverse", each.id, () => reverse(each), "danger"),
  ],
];

export function grantsCard(signal, tenant) {
  const none = h("p.muted", "None. A grant adds to one limit, for one period.");
  return card(
    { title: "Grants", note: "Newest first, with those that approvals made" },
    pagedTable(signal, "grants", { tenant }, columns(), none),
  );
}
