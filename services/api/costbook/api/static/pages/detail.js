// One thread or execution, live.

import { path, session, withQuery } from "../api.js";
import { fill, h } from "../dom.js";
import { compact, count, dollars, exact } from "../money.js";
import { approvalBanner } from "../parts/approvals.js";
import { ago, banner, card, cost, empty, figures, heading, link, pill } from "../parts/layout.js";
import { meter, ranking } from "../parts/meters.js";
import { stopBanner, stopButton } from "../parts/stops.js";
import { pagedTable, table } from "../parts/table.js";
import { follow } from "../stream.js";
import { fromNow } from "../time.js";

const STATES = {
  live: ["Live", "green"],
  reconnecting: ["Reconnecting", "amber"],
  refused: ["Offline", "red"],
};

export function detail({ name, query: { id, tenant }, signal }) {
  const scope = name.slice(0, -1);
  const address = path`${name}/${id}`;
  const [state, actions, about] = [h("span", { role: "status" }), h("span"), h("span", " ")];
  const body = h("div.stack", { "aria-busy": "true" });
  const calls = pagedTable(signal, `${address}/calls`, { tenant }, CALLS, empty("No calls yet"));
  let total;

  function onEvent(kind, summary) {
    if (kind !== "cost") return;
    fill(about, lineage(summary));
    fill(actions, !summary.stop && stopButton(scope, summary.tenant, id));
    fill(body, overview(summary));
    body.ariaBusy = null;
    if (total !== JSON.stringify(summary.total)) calls.refresh();
    total = JSON.stringify(summary.total);
  }
  function onState(now) {
    if (state.textContent !== STATES[now][0]) fill(state, pill(...STATES[now]));
    if (now === "refused")
      fill(body, banner("red", `This ${scope} cannot be followed with your token.`));
  }
  follow(withQuery(`v1/${address}/stream`, { tenant }), session.token, signal, onEvent, onState);
  return [
    heading(id, about, state, actions),
    body,
    card({ title: "Calls", note: "Newest first" }, calls),
  ];
}

function lineage({ scope, tenant, key, executions }) {
  const own = scope === "execution" && executions.find((each) => each.id === key);
  return [
    scope === "thread" ? "Thread of " : "Execution of ",
    link("overview", { tenant }, tenant),
    own?.workflow && ` · workflow ${own.workflow}`,
    own?.thread && [" · thread ", link("threads", { id: own.thread, tenant }, own.thread)],
    own?.parent && [" · part of ", link("executions", { id: own.parent, tenant }, own.parent)],
  ];
}

function overview({ total, by, budgets, approvals, stop, executions }) {
  const estimated =
    exact(total.estimated_usd) > 0n && `${dollars(total.estimated_usd)} of it is estimated`;
  const part = (name) =>
    card(
      { title: `By ${name}` },
      ranking(by[name].slice(0, 8).map((each) => [each.name ?? `No ${name}`, each.cost_usd])),
    );
  const bar = (each) => {
    const { budget, resets_at } = each.state;
    return meter(
      [budget, resets_at && h("span.muted.small", ` resets ${fromNow(resets_at)}`)],
      each,
    );
  };
  return [
    stop && stopBanner(stop),
    approvals.map(approvalBanner),
    figures(
      ["Cost", cost(total.cost_usd), estimated],
      [
        "Calls",
        count(total.calls),
        total.unpriced_calls > 0 && `${count(total.unpriced_calls)} unpriced, and left out`,
      ],
      ["Input tokens", compact(total.input_tokens)],
      ["Output tokens", compact(total.output_tokens)],
    ),
    h(
      "div.split",
      card({ title: "Agents", note: "Each with the cost of those below it" }, tree(executions)),
      card(
        { title: "Budgets" },
        h("ul.meters", budgets.length ? budgets.map(bar) : h("li.muted", "None applies.")),
      ),
    ),
    h("div.tiles", ["phase", "model", "category"].map(part)),
  ];
}

function tree(executions) {
  if (!executions.length) return h("p.muted", "These calls were made outside any execution.");
  const ids = new Set(executions.map((each) => each.id));
  const children = Map.groupBy(executions, (each) => (ids.has(each.parent) ? each.parent : null));
  const below = (parent, depth) =>
    (children.get(parent) ?? []).flatMap((each) => [
      { ...each, depth },
      ...below(each.id, depth + 1),
    ]);
  const branch = ({ id, tenant, agent, depth, open_calls }) =>
    h(
      `span.branch.${depth ? "child" : ""}`,
      { "--depth": Math.max(depth - 1, 0) },
      link("executions", { id, tenant }, agent ?? id),
      open_calls > 0 && [" ", pill("calling", "green")],
    );
  const columns = [
    ["Agent", branch],
    ["Cost", (each) => cost(each.cost_usd), "number"],
    ["Calls", (each) => count(each.calls), "number"],
    ["Started", (each) => ago(each.started_at), "number"],
  ];
  return table(columns, below(null, 0));
}

function callCost({ cost_usd, cost_source, calls = 1 }) {
  if (cost_usd === null) return pill("unpriced", "red");
  return [
    calls < 1 && pill("correction"),
    cost_source === "estimate" && pill("estimate", "amber"),
    " ",
    cost(cost_usd),
  ];
}

const CALLS = [
  ["Called", (call) => call.model ?? call.service],
  ["Cost", callCost, "number"],
  ["Input", (call) => call.input_tokens && count(call.input_tokens), "number"],
  ["Output", (call) => call.output_tokens && count(call.output_tokens), "number"],
  ["Took", (call) => call.duration_ms && `${(call.duration_ms / 1000).toFixed(1)} s`, "number"],
  ["Agent", (call) => call.agent],
  ["Phase", (call) => call.phase],
  ["When", (call) => ago(call.at)],
];
