import { get, path, session } from "../api.js";
import { h } from "../dom.js";
import { count, round } from "../money.js";
import * as forms from "../parts/budget-forms.js";
import { grantsCard } from "../parts/grants.js";
import { button, card, empty, heading, tenantFilter } from "../parts/layout.js";
import { live } from "../parts/live.js";
import { counters, describe } from "../parts/meters.js";

const SHOWN = 8;
const UNITS = {
  max_tokens: "tokens",
  max_calls: "calls",
  max_in_flight: "open calls",
  max_depth: "levels",
};

function limits(rule) {
  const given = Object.entries(UNITS).filter(([name]) => name in rule);
  const parts = [
    rule.max_usd && round(rule.max_usd),
    ...given.map(([name, unit]) => `${count(rule[name])} ${unit}`),
  ];
  return parts.filter(Boolean).join(", ") || (rule.exempt ? "Exempt" : (rule.action ?? "No limit"));
}

export function budgets(visit) {
  const { tenant } = visit.query;

  async function load() {
    const [listing, status] = await Promise.all([
      get("budgets"),
      get("status", { tenant, limit: SHOWN }),
    ]);
    const statuses = new Map(status.budgets.map((each) => [each.name, each]));
    const whole = async (listed) => {
      const keys = listed.keys
        ? await get(path`budgets/${listed.name}/keys`, { tenant, limit: SHOWN })
        : {};
      return {
        ...listed,
        status: statuses.get(listed.name),
        own: keys.items ?? [],
        moreOwn: keys.next,
      };
    };
    return Promise.all(listing.budgets.filter(({ name }) => statuses.has(name)).map(whole));
  }

  const create = async () =>
    forms.editBudget(
      null,
      (await get("budgets")).budgets.map((each) => each.name),
    );
  const policy = async () => forms.editPolicy(await get("budgets"));
  const actions = session.operator && [
    button("Policy", "", policy),
    button("New budget", "", create, "primary"),
  ];
  const none = empty(
    "No budgets",
    "A budget gives each tenant, user or execution a limit of its own, and stops calls at it.",
  );
  return [
    heading("Budgets", "The current period, the fullest first", tenantFilter(visit), actions),
    live(visit.signal, load, (all) => (all.length ? all.map(budget) : card({}, none))),
    !session.me.tenant && grantsCard(visit.signal, tenant),
  ];
}

function budget(listed) {
  const { name, status, own } = listed;
  const match = Object.entries(listed.budget.match ?? {}).map(
    ([key, values]) => `${key} ${values.join(" or ")}`,
  );
  const note = describe(status) + (match.length ? ` · only for ${match.join(", ")}` : "");
  const actions = session.operator && [
    button("Grant", name, () => forms.grant(listed)),
    button("Edit", name, () => forms.editBudget(listed)),
    button("Remove", name, () => forms.removeBudget(listed), "danger"),
  ];
  const key = (each) =>
    h(
      "div.line",
      h("span.clip", each.key, each.tenant && h("span.muted", ` ${each.tenant}`)),
      h(
        "span",
        limits(each.rule),
        session.operator &&
          button(
            "Remove",
            [name, each.tenant, each.key],
            () => forms.removeKey(name, each),
            "quiet",
          ),
      ),
    );
  const amounts = h(
    "div.amounts",
    h(
      "div.line",
      h("span.muted", own.length ? "Standard limit" : "Limit"),
      h("strong", limits(listed.budget)),
    ),
    own.map(key),
    listed.moreOwn && h("p.muted.small", "And more; filter by tenant to find one."),
    session.operator &&
      button(`Give one ${status.scope} its own limit`, name, () => forms.setKey(listed), "more"),
  );
  return card({ title: name, note, actions }, h("div.split", counters(status), amounts));
}
