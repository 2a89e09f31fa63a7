"""What a change to the settings would do, worked out before anything is written."""

from collections import Counter as Tally
from collections.abc import Container, Mapping
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from costbook.core.budgets.checks import check_key_rule
from costbook.core.budgets.config import PRICING, Config, Kind, Setting, SettingName
from costbook.core.budgets.etags import ChangedError, matches
from costbook.core.budgets.file import Declared, check_caps, check_governing, uncapped
from costbook.core.budgets.model import PER_EXECUTION, Budget
from costbook.core.faults import Faults, Path
from costbook.core.periods import period_at
from costbook.core.text import counted

FILE = "file"
# The source of each setting that did not come from a file, deleted ones included.
Sources = Mapping[tuple[Kind, SettingName], str]


class Difference(msgspec.Struct, gc=False):
    """`keep` is a setting that a file would have changed or removed, and that stays."""

    action: Literal["add", "change", "remove", "keep"]
    kind: Kind
    name: SettingName
    before: Any
    after: Any
    source: str | None = None  # of what was there before; only a file's plan looks it up


class Plan:
    def __init__(self, config: Config, now: datetime, if_match: str | None = None) -> None:
        """`if_match` is the etag that the person saw on the setting that they `edit`."""
        self._if_match = if_match
        self.config = config
        self.now = now
        self.differences: list[Difference] = []
        self.settings: list[Setting] = []
        self.adopted: list[tuple[Kind, SettingName]] = []  # from now on the file's, unchanged
        self.budgets = dict(config.budgets)
        self.policy = config.policy

    def current(self, kind: Kind, name: SettingName) -> Any:
        return self.config.policy if kind == "policy" else self.config.of(kind).get(name)

    def edit(self, kind: Kind, name: SettingName, value: Any) -> None:
        """`put`, unless that would overwrite a change that the person has not seen."""
        before, seen = self.current(kind, name), self._if_match
        if seen is not None and not matches(seen, before) and self._dated(value) != before:
            noun = "key's rule" if kind == "key" else kind
            raise ChangedError(noun, before, seen)
        self.put(kind, name, value)

    def put(self, kind: Kind, name: SettingName, value: Any, source: str | None = None) -> None:
        """None removes."""
        before = self.current(kind, name)
        value = self._dated(value)
        if value == before:
            return
        self.settings.append(Setting(kind, name, value))
        action: Any = "add" if before is None else "remove" if value is None else "change"
        self.differences.append(Difference(action, kind, name, before, value, source))
        if kind == "policy":
            self.policy = value
        elif kind == "budget" and value is None:
            del self.budgets[name[0]]
        elif kind == "budget":
            self.budgets[name[0]] = value

    def _dated(self, budget: Any) -> Any:
        if not isinstance(budget, Budget):
            return budget
        before = self.config.budgets.get(budget.name)
        if before and before.shape == budget.shape:
            return replace(budget, since=before.since)
        if budget.period in ("minute", "hour"):
            return replace(budget, since=period_at(budget.period, budget.timezone, self.now).start)
        return budget

    @property
    def rescoped(self) -> set[str]:
        """The budgets that are removed or change scope, so that their key rules are void."""
        return {
            name
            for name, before in self.config.budgets.items()
            if name not in self.budgets or self.budgets[name].scope != before.scope
        }

    @property
    def dropped(self) -> set[str]:
        """The budgets whose counters go, with their grants and approvals."""
        return self.rescoped | {
            name
            for name, budget in self.budgets.items()
            if self.config.budgets.get(name, budget).period != budget.period
        }

    @property
    def recounted(self) -> list[Budget]:
        old, new = self.config.budgets, self.budgets
        names = {name for name in new if name not in old or old[name].shape != new[name].shape}
        touched = [old[name] for name in old if name in names or name not in new]
        # These share out the calls that have no execution, so a change to one changes the rest.
        if any(budget.governs_executions for budget in (*touched, *map(new.__getitem__, names))):
            names.update(name for name, budget in new.items() if budget.governs_executions)
        return [new[name] for name in sorted(names)]

    @property
    def changes_limits(self) -> bool:
        return any(setting.kind not in PRICING for setting in self.settings)

    @property
    def new_limits(self) -> list[tuple[Budget, list[str]]]:
        """The budgets whose running counters get other limits: at these keys, or else at all."""
        changed: dict[str, list[str]] = {}
        for kind, name, _ in self.settings:
            if kind == "key":
                changed.setdefault(name[0], []).append(name[2])
        changed |= {name[0]: [] for kind, name, _ in self.settings if kind == "budget"}
        return [
            (budget, keys)
            for name, keys in changed.items()
            # A running execution keeps its amounts.
            if (budget := self.budgets.get(name)) and budget.scope not in PER_EXECUTION
        ]

    @property
    def losing_grants(self) -> set[str]:
        """Deleting a budget plainly ends its grants, but a new scope or period would do so unseen.

        An execution's grants are left out: they have no period, so would be in the way for ever.
        """
        reshaped = self.dropped & self.budgets.keys()
        return {name for name in reshaped if self.config.budgets[name].scope not in PER_EXECUTION}

    def check(self, faults: Faults) -> None:
        """The budgets must be consistent afterwards, and no scope may lose its cap."""
        check_governing(self.budgets.values(), faults)
        lacking = uncapped(self.config.budgets.values(), self.config.policy)
        check_caps(uncapped(self.budgets.values(), self.policy) - lacking, faults)
        lost_period = {name for name, budget in self.budgets.items() if budget.period == "none"}
        if lost_period := lost_period & (self.dropped - self.rescoped):
            changed = {setting.name for setting in self.settings if setting.kind == "key"}
            for name, rule in self.config.of("key").items():
                if name[0] in lost_period and name not in changed:
                    check_key_rule(self.budgets[name[0]], rule, key_path(name), faults)
        faults.raise_any()


class FilePlan(Plan):
    """Changes only what a file has set before, unless `overwrite`."""

    def __init__(self, config: Config, now: datetime, sources: Sources, *, overwrite: bool) -> None:
        super().__init__(config, now)
        self._sources = sources
        self._overwrite = overwrite

    def merge(self, kind: Kind, wanted: Mapping[SettingName, Any]) -> None:
        for name, value in wanted.items():
            source, before = self._sources.get((kind, name), FILE), self.current(kind, name)
            if source == FILE or before is None:
                self.put(kind, name, value, source)
            elif before == self._dated(value):
                self.adopted.append((kind, name))
            elif self._overwrite:
                self.put(kind, name, value, source)
            else:
                self.differences.append(Difference("keep", kind, name, before, value, source))

    def prune(
        self, kind: Kind, wanted: Mapping[SettingName, Any], void: Container[str] = ()
    ) -> None:
        """Remove what the file no longer has, and whatever belongs to the `void` budgets."""
        for name, before in self.config.of(kind).items():
            if name in wanted:
                continue
            source = self._sources.get((kind, name), FILE)
            if source == FILE or name[0] in void:
                self.put(kind, name, None, source)
            else:
                self.differences.append(Difference("keep", kind, name, before, None, source))


def key_path(name: SettingName) -> Path:
    budget, tenant, key = name
    return ("budgets", budget, *(("tenants", tenant) if tenant else ()), "keys", key)


def plan_file(
    config: Config, sources: Sources, declared: Declared, now: datetime, *, overwrite: bool
) -> Plan:
    plan, faults = FilePlan(config, now, sources, overwrite=overwrite), Faults()

    budgets: dict[SettingName, Budget] = {(name,): each for name, each in declared.budgets.items()}
    plan.merge("policy", {(): declared.policy})
    plan.merge("budget", budgets)
    plan.prune("budget", budgets)
    void = plan.rescoped
    # Where another scope was kept, the file's keys would name the wrong things.
    foreign = {name for (name,), each in budgets.items() if plan.budgets[name].scope != each.scope}
    plan.merge(
        "key", {name: rule for name, rule in declared.keys.items() if name[0] not in foreign}
    )
    plan.prune("key", declared.keys, void)
    if not overwrite:
        _check_no_key_is_lost(config, sources, void, faults)
    plan.check(faults)
    return plan


def plan_prices(
    config: Config,
    sources: Sources,
    wanted: Mapping[Kind, Mapping[SettingName, Any]],
    now: datetime,
    *,
    overwrite: bool,
) -> Plan:
    plan = FilePlan(config, now, sources, overwrite=overwrite)
    for kind, entries in wanted.items():
        plan.merge(kind, entries)
        plan.prune(kind, entries)
    return plan


def check_no_grant_is_lost(active: Mapping[str, int]) -> None:
    """`active` counts the active grants of the budgets in a plan's `losing_grants`."""
    faults = Faults()
    for name, count in active.items():
        faults.add(
            "grants.in_use",
            ("budgets", name),
            f"another scope or period would lose {counted(count, 'active grant')}; reverse what "
            "`costbook grants list` shows, or delete the budget and add it again",
        )
    faults.raise_any()


def _check_no_key_is_lost(config: Config, sources: Sources, void: set[str], faults: Faults) -> None:
    keys = config.of("key")
    lost = Tally(name[0] for kind, name in sources if kind == "key" and name in keys)
    for budget in sorted(void.intersection(lost)):
        faults.add(
            "keys.in_use",
            ("budgets", budget),
            "removing it or changing its scope would lose the key rules set by command or through "
            f"the API ({lost[budget]:,}); --overwrite allows that",
        )
