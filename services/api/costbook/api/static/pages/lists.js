import { session } from "../api.js";
import { count } from "../money.js";
import { ago, card, cost, empty, heading, link, pill, tenantFilter } from "../parts/layout.js";
import { pagedTable } from "../parts/table.js";

const tenantColumn = () => !session.me.tenant && ["Tenant", (each) => each.tenant];

function list(visit, title, note, columns, whenEmpty) {
  const query = { tenant: visit.query.tenant };
  return [
    heading(title, note, tenantFilter(visit)),
    card({}, pagedTable(visit.signal, visit.name, query, columns, whenEmpty)),
  ];
}

export function threads(visit) {
  const columns = [
    ["Thread", ({ thread, tenant }) => link("threads", { id: thread, tenant }, thread)],
    ["Cost", (each) => cost(each.cost_usd), "number"],
    ["Calls", (each) => count(each.calls), "number"],
    tenantColumn(),
    ["Began", (each) => ago(each.first_at)],
    ["Last call", (each) => ago(each.last_at)],
  ];
  const how =
    'Give a run or an event a thread, as in book.run(thread="chat-42"), to follow one conversation.';
  return list(
    visit,
    "Threads",
    "Conversations, the latest active first",
    columns,
    empty("No threads", how),
  );
}

export function executions(visit) {
  const columns = [
    [
      "Execution",
      ({ id, tenant, open_calls }) => [
        link("executions", { id, tenant }, id),
        " ",
        open_calls > 0 && pill("calling", "green"),
      ],
    ],
    ["Cost", (each) => cost(each.cost_usd), "number"],
    ["Calls", (each) => count(each.calls), "number"],
    tenantColumn(),
    ["Workflow", (each) => each.workflow],
    ["User", (each) => each.user],
    ["Started", (each) => ago(each.started_at)],
  ];
  const how = "Each book.run(...) is one, and shows here with the cost of its sub-agents.";
  return list(
    visit,
    "Executions",
    "Runs of an agent, newest first",
    columns,
    empty("No executions", how),
  );
}
