"""Budgets, from a file or one at a time. The store is imported late: `check` runs without it."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from costbook.cli.differences import describe, print_applied
from costbook.cli.files import read_file
from costbook.cli.form_options import form_options
from costbook.cli.options import AsJson, DryRun, IfMatch, Limit, Overwrite, Tenant
from costbook.cli.output import Table, print_json, say, utc_time
from costbook.cli.session import actor, with_database
from costbook.core import faults
from costbook.core.budgets.file import read_budgets
from costbook.core.budgets.forms import BudgetForm, PolicyForm
from costbook.core.errors import InvalidInputError
from costbook.core.text import counted

if TYPE_CHECKING:
    from costbook.store.budgets.edits import Editor
    from costbook.store.budgets.plans import Applied

group = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="BUDGET", help="The budget's name.")]
File = Annotated[Path, typer.Argument(help="A budgets file, in TOML; - is standard input.")]
Key = Annotated[str | None, typer.Option(help="One value of the budget's scope, such as a tenant.")]
KeyTenant = Annotated[
    str | None, typer.Option(metavar="NAME", help="The tenant that the key is in.")
]


@group.command()
def apply(file: File, dry_run: DryRun = False, overwrite: Overwrite = False) -> None:
    """Make the budgets what FILE says, and show what changes."""
    from costbook.store.budgets import edits

    declared = read_budgets(read_file(file))
    applied = with_database(
        edits.apply, declared, actor=actor(), dry_run=dry_run, overwrite=overwrite
    )
    print_applied(applied, dry_run=dry_run)


@group.command()
def check(file: File) -> None:
    """Report every fault in FILE. Needs no ledger."""
    declared = read_budgets(read_file(file))
    keys = counted(len(declared.keys), "key rule")
    say(f"No faults: {counted(len(declared.budgets), 'budget')} and {keys}.")


@group.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(metavar="[BUDGET]", help="List its keys.")] = None,
    tenant: Tenant = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List the budgets, or the keys of BUDGET that have a rule of their own."""
    from costbook.store.budgets import listing

    if name is not None:
        keys = with_database(listing.list_keys, name, tenant=tenant, limit=limit)
        table = Table(keys, "No key has a rule.", limit)
        table.column("Key", lambda each: each.key)
        table.column("Tenant", lambda each: each.tenant)
        table.column("Set by", lambda each: each.source)
        table.column("Etag", lambda each: each.etag)
        table.column("Rule", lambda each: describe(each.rule))
        return table.print(as_json)
    listed = with_database(listing.list_budgets, tenant=tenant)
    if as_json:
        return print_json(listed)
    budgets = Table(listed.budgets, "There are no budgets, so nothing is capped.")
    budgets.column("Budget", lambda each: each.name)
    budgets.column("Set by", lambda each: each.source)
    budgets.column("Keys", lambda each: each.keys)
    budgets.column("Etag", lambda each: each.etag)
    budgets.column("Rule", lambda each: describe(each.budget))
    budgets.print()
    if policy := describe(listed.policy):
        say(f"Policy: {policy} (etag {listed.policy_etag})")


@group.command("set")
@form_options(BudgetForm)
def set_(
    name: Name,
    key: Key = None,
    tenant: KeyTenant = None,
    exempt: Annotated[bool, typer.Option("--exempt", help="Only count this key.")] = False,
    match: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Replaces the match; repeatable.")
    ] = None,
    if_match: IfMatch = None,
    **given: Any,
) -> None:
    """Make or change a budget, or with --key one key's rule. Fields not given stay."""
    fields = {field: value for field, value in given.items() if value is not None}
    if exempt:
        fields["exempt"] = True
    for condition in match or ():
        attribute, _, value = condition.partition("=")
        fields.setdefault("match", {}).setdefault(attribute, []).append(value)
    if not fields:
        raise InvalidInputError("give a field to set, such as --max-usd 5")
    _merge(name, key, tenant, fields, if_match)


@group.command()
def unset(
    name: Name,
    key: Key = None,
    tenant: KeyTenant = None,
    field: Annotated[
        list[str] | None, typer.Option(help="Only this field, such as max_tokens; repeatable.")
    ] = None,
    if_match: IfMatch = None,
) -> None:
    """Put a key back under its budget's rule, or take fields away."""
    if field:
        _merge(
            name, key, tenant, {each.lower().replace("-", "_"): None for each in field}, if_match
        )
    elif key is not None:
        _edit(lambda editor: editor.delete_key(name, key, tenant=tenant), if_match)
    else:
        raise InvalidInputError("give --key or --field; `costbook budgets delete` removes a budget")


@group.command()
def delete(name: Name, if_match: IfMatch = None) -> None:
    """Remove a budget, with its key rules, counters and grants. The log stays."""
    _edit(lambda editor: editor.delete_budget(name), if_match)


@group.command()
@form_options(PolicyForm)
def policy(if_match: IfMatch = None, **given: Any) -> None:
    """Set what a budgets file says at its top."""
    fields = {field: value for field, value in given.items() if value is not None}
    if not fields:
        raise InvalidInputError("give --require or --uncapped")
    _edit(lambda editor: editor.set_policy(fields), if_match)


@group.command()
def grant(
    name: Name,
    key: Annotated[str, typer.Option(help="The tenant, user, execution or other key.")],
    usd: Annotated[str | None, typer.Option(metavar="USD", help="Dollars to add.")] = None,
    tokens: Annotated[str | None, typer.Option(metavar="N", help="Tokens to add.")] = None,
    calls: Annotated[str | None, typer.Option(metavar="N", help="Calls to add.")] = None,
    tenant: KeyTenant = None,
    execution: Annotated[str | None, typer.Option(help="The one that a caller is within.")] = None,
    on: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="A day in a later period.")
    ] = None,
    reason: Annotated[str, typer.Option(help="For the audit log.")] = "",
    id: Annotated[str | None, typer.Option(help="With one, granting again adds nothing.")] = None,
) -> None:
    """Add to one key's limit, for this period alone."""
    from costbook.store import idempotency
    from costbook.store.admission.granted import grant_once, list_grants

    with faults.field("--id"):
        sent_with = None if id is None else idempotency.Key(idempotency.read_key(id))
    number, states = with_database(
        grant_once,
        sent_with,
        name,
        key,
        {"usd": usd, "tokens": tokens, "calls": calls},
        actor=actor(),
        tenant=tenant,
        execution=execution,
        on=on.date() if on else None,
        reason=reason,
    )
    if id is not None and (made := with_database(list_grants, id=number)[0]).status != "active":
        return say(f"Grant {number} was already made with that id, and is now {made.status}.")
    for state in states:
        until = f" until {utc_time(state.resets_at)}" if state.resets_at else ""
        say(
            f"{state.budget} now allows {state.scope} {state.key} {state.amount(state.limit)}"
            f"{until}; {state.amount(state.remaining)} is left."
        )
    say(f"`costbook grants reverse {number}` takes it back.")


def _merge(
    name: str, key: str | None, tenant: str | None, fields: dict[str, Any], if_match: str | None
) -> None:
    if key is not None:
        _edit(lambda editor: editor.set_key(name, key, fields, tenant=tenant, merge=True), if_match)
    elif tenant is not None or fields.get("exempt"):
        raise InvalidInputError("--tenant and --exempt are about one key; name it with --key")
    else:
        _edit(lambda editor: editor.set_budget(name, fields, merge=True), if_match)


def _edit(edit: Callable[["Editor"], Awaitable["Applied"]], if_match: str | None) -> None:
    from costbook.store.budgets.edits import Editor

    print_applied(with_database(lambda db: edit(Editor(db, actor(), "cli", if_match=if_match))))
