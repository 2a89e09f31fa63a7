import { Problem, path } from "../api.js";
import { ask } from "./form.js";

const PERIODS = ["minute", "hour", "day", "week", "month", "quarter", "year"];
const NEW = { etag: "none", value: {} };
const ACTIONS = {
  stop: "Stop",
  pause: "Pause for approval",
  wait: "Wait for the next period",
  warn: "Only warn",
  none: "Only count",
};

const matchText = (match = {}) =>
  Object.entries(match)
    .flatMap(([name, values]) => values.map((value) => `${name} = ${value}`))
    .join("\n");

function matchOf(text) {
  const match = new Map();
  for (const line of text?.split(/\s*\n\s*/) ?? []) {
    const [, name, value] = /^(.+?)\s*=\s*(.+)$/.exec(line) ?? [];
    if (!name)
      throw new Problem({
        faults: [{ place: "match", message: "write each line like workflow = review" }],
      });
    match.set(name, [...(match.get(name) ?? []), value]);
  }
  return Object.fromEntries(match);
}

/** Without `listed`, a new one. `taken` are the names in use. */
export function editBudget(listed, taken = []) {
  const budget = listed
    ? { scope: "app", period: "none", ...listed.budget }
    : { scope: "tenant", period: "day" };
  const periods = Object.fromEntries([
    ["none", "Never"],
    ...PERIODS.map((name) => [name, `Each ${name}`]),
  ]);
  const fields = [
    !listed && { name: "name", label: "Name", required: true, wide: true },
    { name: "max_usd", label: "Limit in dollars", inputmode: "decimal" },
    { name: "scope", label: "For each", hint: "Such as app, tenant, user or tag:team." },
    { name: "period", label: "Resets", options: periods },
    { name: "timezone", label: "Time zone", placeholder: "UTC" },
    { name: "action", label: "At the limit", options: ACTIONS },
    {
      name: "enforce",
      label: "Enforcement",
      options: { hard: "Hard: never over", soft: "Soft: stop once over" },
    },
    { name: "max_tokens", label: "Limit in tokens", placeholder: "None" },
    { name: "max_calls", label: "Limit in calls", placeholder: "None" },
    {
      name: "match",
      label: "Only for calls with",
      lines: 2,
      wide: true,
      placeholder: "workflow = review",
    },
  ]
    .filter(Boolean)
    .map((each) => ({
      ...each,
      value: each.name === "match" ? matchText(budget.match) : budget[each.name],
    }));

  // An edit sends only what was changed, so it leaves someone else's change to another field.
  function submit(all, send, changed) {
    const { name, ...values } = listed ? changed : all;
    if (taken.includes(name)) {
      throw new Problem({
        faults: [{ place: "name", message: "there is already a budget of this name" }],
      });
    }
    if ("match" in values) values.match = matchOf(values.match);
    return send(listed ? "PATCH" : "PUT", path`budgets/${listed?.name ?? name}`, values);
  }
  const title = listed ? `Edit ${listed.name}` : "New budget";
  const seen = listed ? { etag: listed.etag, value: listed.budget } : NEW;
  ask({ title, fields, seen, action: "Save", done: "The budget is saved.", submit });
}

export function removeBudget({ name, budget, etag }) {
  ask({
    title: `Remove ${name}?`,
    text: "Its limits end at once, with those of its keys. What was spent stays in the ledger.",
    action: "Remove",
    done: "The budget is removed.",
    seen: { etag, value: budget },
    submit: (_, send) => send("DELETE", path`budgets/${name}`),
  });
}

function keyFields({ scope = "app" }) {
  const withinTenant = ["user", "agent", "thread", "execution", "caller"].includes(scope);
  return [
    { name: "key", label: `Which ${scope}`, required: true },
    withinTenant && { name: "tenant", label: "In the tenant", placeholder: "Any" },
  ];
}

export function setKey({ name, budget }) {
  ask({
    title: `Own limit in ${name}`,
    text: "It takes the place of the budget's limit, and of any own limits that this key had.",
    fields: [
      ...keyFields(budget),
      { name: "max_usd", label: "Limit in dollars", inputmode: "decimal" },
    ],
    action: "Save",
    done: "The limit is saved.",
    seen: NEW,
    submit: ({ key, tenant, max_usd }, send) =>
      send("PUT", path`budgets/${name}/keys/${key}`, { max_usd }, { tenant }),
  });
}

export function removeKey(name, { key, tenant, rule, etag }) {
  ask({
    title: `Remove the own limit of ${key}?`,
    text: `The limit of ${name} then applies to it.`,
    action: "Remove",
    done: "The limit is removed.",
    seen: { etag, value: rule },
    submit: (_, send) => send("DELETE", path`budgets/${name}/keys/${key}`, {}, { tenant }),
  });
}

export function grant({ name, budget }) {
  ask({
    title: `Grant more in ${name}`,
    text: "This adds to one limit, for the current period alone.",
    fields: [
      ...keyFields(budget),
      budget.scope === "caller" && { name: "execution", label: "In the execution" },
      { name: "usd", label: "Dollars to add", inputmode: "decimal", required: true },
      { name: "reason", label: "Reason", wide: true },
    ],
    action: "Grant",
    done: "Granted.",
    submit: (values, send) =>
      send("POST", path`budgets/${name}/grants`, { ...values, reason: values.reason ?? "" }),
  });
}

export function editPolicy({ policy, policy_etag }) {
  const { require = [], uncapped = [] } = policy;
  ask({
    title: "Policy",
    fields: [
      {
        name: "require",
        label: "Refuse calls that lack",
        value: require.join(", "),
        wide: true,
        hint: "Attributes, such as tenant, user.",
      },
      {
        name: "uncapped",
        label: "May go without a cap",
        value: uncapped.join(", "),
        wide: true,
        hint: "Any of app, tenant, execution.",
      },
    ],
    action: "Save",
    done: "The policy is saved.",
    seen: { etag: policy_etag, value: policy },
    submit: (_, send, changed) => send("PATCH", "policy", changed),
  });
}
