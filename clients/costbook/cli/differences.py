"""Describes budgets and prices, and the changes made to them."""

from collections import Counter
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from costbook.cli.output import say
from costbook.core.budgets.forms import fields_of
from costbook.core.budgets.model import PER_EXECUTION, Budget, KeyRule, Policy
from costbook.core.budgets.plan import FILE, Difference
from costbook.core.money import dollars
from costbook.core.pricing.versions import Version, written_start
from costbook.core.text import counted

if TYPE_CHECKING:
    from costbook.store.budgets.plans import Applied

_MAX_SHOWN = 50  # of each kind of difference, for keys and prices
_SIGNS = {"add": "+", "change": "~", "remove": "-", "keep": "!"}
_BY = {"cli": "by command", "api": "through the API"}


def flatten(value: Any, prefix: str = "") -> dict[str, str]:
    """Each field under its dotted name, as text."""
    if value is None:
        return {}
    if not isinstance(value, dict | Budget | KeyRule | Policy):
        return {"": _text(value)}
    fields = value if isinstance(value, dict) else fields_of(value)
    if isinstance(value, Budget) and value.scope not in PER_EXECUTION:
        fields.setdefault("period", "none")  # easily left out by mistake
    if "versions" in fields:
        return _flatten_versions(fields["versions"])
    found: dict[str, str] = {}
    for name, item in fields.items():
        if isinstance(item, list | tuple) and item and isinstance(item[0], dict):
            item = {str(number): each for number, each in enumerate(item, 1)}
        if isinstance(item, dict):
            found |= flatten(item, f"{prefix}{name}.")
        else:
            found[prefix + name] = _text(item)
    return found


def _flatten_versions(versions: list[Version]) -> dict[str, str]:
    """Named by date, not by position, so that adding a version shows no change to the others."""
    found = {}
    for version in versions:
        start = written_start(version)
        fields = {name: value for name, value in version.items() if name != "effective_from"}
        for name, text in flatten(fields).items():
            found[f"{name} (from {start})" if start else name] = text
    return found


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(str, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Decimal):
        return dollars(value)
    return f"{value:,}" if isinstance(value, int) else str(value)


def describe(value: Any) -> str:
    return ", ".join(f"{name} {text}" for name, text in flatten(value).items())


def describe_change(before: Any, after: Any) -> str:
    if before is None or after is None:
        return describe(after if before is None else before)
    old, new = flatten(before), flatten(after)
    return ", ".join(
        f"{name} {old.get(name, '(unset)')} -> {new.get(name, '(unset)')}"
        for name in old | new
        if old.get(name) != new.get(name)
    )


def _line(difference: Difference) -> str:
    name, before, after = difference.name, difference.before, difference.after
    subject = " ".join((difference.kind, *name))
    if difference.kind == "key":
        subject = f"key {name[2]}{name[1] and f' in tenant {name[1]}'} of {name[0]}"
    source = difference.source or FILE
    by = _BY.get(source, f"by {source}")
    if difference.action == "keep":
        in_file = (
            "it is not in the file"
            if after is None
            else f"the file asks for {describe_change(before, after)}"
        )
        detail = f"stays as set {by}; {in_file}"
    else:
        detail = describe_change(before, after)
        if source != FILE:
            detail += f" (had been {'set' if before else 'removed'} {by})"
    return f"{_SIGNS[difference.action]} {subject}: {detail}"


def print_applied(applied: "Applied", *, dry_run: bool = False) -> None:
    seen: Counter[tuple[str, str, bool]] = Counter()
    for difference in applied.differences:
        group = difference.action, difference.kind, difference.after is None
        seen[group] += 1
        if seen[group] <= _MAX_SHOWN or difference.kind == "budget":
            say(_line(difference))
    for (action, kind, _), number in seen.items():
        if number > _MAX_SHOWN and kind != "budget":
            say(f"{_SIGNS[action]} and {counted(number - _MAX_SHOWN, f'more {kind}')}")
    changes = sum(each.action != "keep" for each in applied.differences)
    if not changes:
        say("Nothing to change.")
    elif dry_run:
        say(f"Would make {counted(changes, 'change')}; nothing was changed.")
    else:
        say(f"Made {counted(changes, 'change')}.")
    if applied.spares_running:
        say("Executions that have started keep their amounts; `budgets grant` adds to one.")
    if kept := applied.overridden:
        say(f"Not applied: {counted(kept, 'setting')} of the file. --overwrite lets the file win.")
