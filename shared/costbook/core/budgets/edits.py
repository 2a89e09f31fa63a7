"""Plans for changing one budget, key rule or the policy. A fault's place is its field.

With `merge`, fields that are not given stay as they are, and None takes one away.
"""

from collections.abc import Mapping
from typing import Any

from costbook.core.budgets.checks import budget_from, check_key_rule, key_name, read_key_rule
from costbook.core.budgets.config import Config
from costbook.core.budgets.forms import BudgetForm, PolicyForm, fields_of
from costbook.core.budgets.model import Budget, KeyRule
from costbook.core.budgets.plan import Plan
from costbook.core.errors import NotFoundError
from costbook.core.faults import Faults
from costbook.core.text import closest, quoted

Fields = Mapping[str, Any]


def budget_named(config: Config, name: str) -> Budget:
    if name not in config.budgets:
        near = closest(name, tuple(config.budgets))
        hint = f"; did you mean {near}?" if near else ""
        raise NotFoundError(f"there is no budget {quoted(name)}{hint}")
    return config.budgets[name]


def set_budget(plan: Plan, name: str, given: Fields, *, merge: bool) -> None:
    faults, before = Faults(), plan.config.budgets.get(name)
    if merge and before:
        given = {**fields_of(before), **given}
    has_keys = any(key[0] == name for key in plan.config.of("key"))
    budget = budget_from(name, BudgetForm.read(given, (), faults), (), faults, has_keys=has_keys)
    if budget and before and has_keys and budget.scope != before.scope:
        message = f"its keys are of scope {before.scope}; remove them first, or make a new budget"
        faults.add("keys.in_use", ("scope",), message)
    faults.raise_any()
    plan.edit("budget", (name,), budget)


def delete_budget(plan: Plan, name: str) -> None:
    """Its key rules go with it."""
    budget_named(plan.config, name)
    plan.edit("budget", (name,), None)
    for key in plan.config.of("key"):
        if key[0] == name:
            plan.put("key", key, None)


def set_key(
    plan: Plan, budget_name: str, tenant: str | None, key: str, given: Fields, *, merge: bool
) -> None:
    faults, budget = Faults(), budget_named(plan.config, budget_name)
    name = key_name(budget, tenant, key, (), faults)
    before = plan.current("key", name)
    if merge and before and not (before.exempt or given.get("exempt")):
        given = {**fields_of(before), **given}
    rule = read_key_rule(given, (), faults)
    check_key_rule(budget, rule, (), faults)
    if rule == KeyRule() and not (faults or (merge and before)):
        faults.add("limit.missing", ("max_usd",), "give this key a limit, an action or exempt")
    faults.raise_any()
    plan.edit("key", name, None if rule == KeyRule() else rule)


def delete_key(plan: Plan, budget_name: str, tenant: str | None, key: str) -> None:
    faults = Faults()
    name = key_name(budget_named(plan.config, budget_name), tenant, key, (), faults)
    faults.raise_any()
    if plan.current("key", name) is None:
        within = f" in tenant {quoted(tenant)}" if tenant else ""
        raise NotFoundError(f"{budget_name} has no rule for the key {quoted(key)}{within}")
    plan.edit("key", name, None)


def set_policy(plan: Plan, given: Fields) -> None:
    faults = Faults()
    form = PolicyForm.read({**fields_of(plan.policy), **given}, (), faults)
    faults.raise_any()
    plan.edit("policy", (), form.policy())
