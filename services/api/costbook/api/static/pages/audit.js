import { difference } from "../parts/difference.js";
import { ago, card, empty, heading, tenantFilter } from "../parts/layout.js";
import { pagedTable } from "../parts/table.js";

export function audit(visit) {
  const columns = [
    ["When", (record) => ago(record.at)],
    ["Who", (record) => record.actor],
    ["Did", (record) => record.action],
    ["To", (record) => record.subject.filter(Boolean).join(" / ")],
    ["Change", difference, "prose"],
  ];
  const none = empty(
    "No changes yet",
    "Every change to a budget, price, grant or approval is logged here.",
  );
  return [
    heading("Audit", "Who changed what, newest first", tenantFilter(visit)),
    card({}, pagedTable(visit.signal, "audit", { tenant: visit.query.tenant }, columns, none)),
  ];
}
