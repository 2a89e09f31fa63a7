"""Where each table has a person's names."""

import json
from datetime import datetime
from typing import Any

from sqlalchemy import ARRAY, Table, Text, any_, cast, false, func, literal, true

from costbook.core.budgets.routing import KEY_COLUMNS, OWN, counter_id
from costbook.core.ledger.aliases import ALIAS_PREFIX, BLANK, Aliases, whole_words
from costbook.core.ledger.corrections import KINDS
from costbook.store import tables
from costbook.store.erasure.names import BudgetHistory
from costbook.store.erasure.rows import Edit, Row, decode, encode
from costbook.store.queries import Expression

# Made again from the rewritten rows, or deleted with their tenant.
REMADE = ("approvals", "rollups", "threads", "webhooks")
# These have no name of a tenant, user or thread, and no tag.
NAMELESS = (
    "ledger",
    "folded",
    "closes",
    "seals",
    "archives",
    "rewrites",
    "retired_ids",
    "import_batches",
)

_COUNTER = " ".join(KEY_COLUMNS)
_BY_KEY = ("set key", "delete key", "grant", "reverse grant")


def _among(column: Expression, values: Any) -> Expression:
    return column == any_(cast(literal(list(values), ARRAY(Text)), ARRAY(Text)))


class Edits:
    def __init__(
        self, aliases: Aliases, budgets: BudgetHistory, quarantined: dict[str, bool], now: datetime
    ) -> None:
        """`quarantined` has the ids of the tenant's items there, and whether each is theirs."""
        self._aliases, self._budgets = aliases, budgets
        self._quarantined, self._now = quarantined, now
        self._mentions = whole_words(*_spellings(aliases.user or aliases.tenant)).search

    def by_table(self) -> dict[str, Edit]:
        t, plain = tables, self._aliases.record
        entry = "tenant id kind booked_month corrects corrects_tenant reason author"
        call = "user thread tags trace_id span_id response_id digest"
        grant = f"at actor reason idempotency_key counter {_COUNTER}"
        request, decider = f"at body counter {_COUNTER}", t.approval_decisions.c.actor
        token = "name tenant user thread tags created_by revoked_at"
        edits = [
            Edit(t.entries, f"{entry} {call}", self._entries(), plain),
            Edit(t.executions, "counter user thread", self._calls(t.executions), self._execution),
            Edit(t.holds, "body", true(), self._hold),
            Edit(t.counters, _COUNTER, self._counters(), lambda row: self._on_counter(row, "id")),
            Edit(t.grants, grant, self._within(t.grants), self._on_counter),
            Edit(t.approval_requests, request, self._within(t.approval_requests), self._on_counter),
            Edit(t.approval_decisions, "actor", decider.contains(" of tenant "), plain),
            Edit(
                t.setting_changes, "actor kind name value", _rules(t.setting_changes), self._setting
            ),
            Edit(t.settings, "value", _rules(t.settings), self._setting),
            Edit(t.audit, "actor action subject before after", true(), self._audit),
            Edit(t.imports, "name", true(), self._import),
            Edit(t.import_reversals, "reason", true(), plain),
            Edit(t.notices, "body", true(), plain),
            Edit(t.deliveries, "notice", true(), plain),
            Edit(t.quarantine, "tenant reason body", self._within(t.quarantine), self._item),
            Edit(t.tokens, token, self._of_tenant(t.tokens), self._token),
            Edit(t.idempotency_keys, "answer", ~t.idempotency_keys.c.for_good, self._answer),
        ]
        for table in (t.run_limits, t.released, t.stored_ids):
            edits.append(Edit(table, "tenant", self._of_whole_tenant(table), plain))
        return {edit.table.name: edit for edit in edits}

    def _of_tenant(self, table: Table) -> Expression:
        return table.c.tenant == self._aliases.tenant

    def _within(self, table: Table) -> Expression:
        """The tenant's rows, and those of no one tenant."""
        return func.coalesce(table.c.tenant, "").in_([self._aliases.tenant, ""])

    def _counters(self) -> Expression:
        table = tables.counters
        named = _among(table.c.key, (value for _, value in self._aliases.own))
        return self._within(table) & named | self._of_whole_tenant(table)

    def _of_whole_tenant(self, table: Table) -> Expression:
        return false() if self._aliases.user else self._of_tenant(table)

    def _calls(self, table: Table) -> Expression:
        if not (user := self._aliases.user):
            return self._of_tenant(table)
        in_thread = _among(table.c.thread, self._aliases.own_values("thread"))
        return self._of_tenant(table) & ((table.c.user == user) | in_thread)

    def _entries(self) -> Expression:
        row, aliases = tables.entries.c, self._aliases
        corrected = row.corrects.is_not(None) | _among(row.id, aliases.corrected)
        # A tag that they shared only with people who were erased before is theirs alone now.
        erased = func.starts_with(row.user, ALIAS_PREFIX) | func.starts_with(
            row.tenant, ALIAS_PREFIX
        )
        value = json.dumps(aliases.user or aliases.tenant, ensure_ascii=False)
        tagged = func.strpos(func.lower(cast(row.tags, Text)), func.lower(value)) > 0
        return (
            self._calls(tables.entries)
            | self._of_tenant(tables.entries) & (corrected | tagged)
            | (row.corrects_tenant == aliases.tenant)
            | erased & row.tags.is_not(None)
        )

    def _execution(self, row: Row) -> Row:
        new: Row = self._aliases.record(row)
        return new | {"counter": counter_id(OWN, "", new["tenant"], new["id"])}

    def _hold(self, row: Row) -> Row:
        hold = {"tenant": row["tenant"]} | decode(row["body"])
        new = self._aliases.record(hold)
        return row if new == hold else row | {"tenant": new["tenant"], "body": encode(new).decode()}

    def _on_counter(self, row: Row, id_column: str = "counter") -> Row:
        """A counter, or a record about one."""
        at = datetime.fromisoformat(row["at"]) if "at" in row else None
        key = self._aliases.name(
            self._budgets.scope_at(row["budget"], at), row["tenant"], row["key"]
        )
        new: Row = self._aliases.record(row, theirs=key != row["key"]) | {"key": key}
        if (new["tenant"], key) != (row["tenant"], row["key"]):
            new[id_column] = counter_id(
                *(new[n] for n in ("budget", "period", "tenant", "key", "execution"))
            )
        return new

    def _keyed(self, scopes: set[str], name: list[str]) -> list[str]:
        """The name of a key's rule or of a stop, whose last two parts are a tenant and a key."""
        first, tenant, key = name
        keys = {self._aliases.name(scope, tenant, key) for scope in scopes} - {key}
        return [first, self._aliases.name("tenant", "", tenant), keys.pop() if keys else key]

    def _setting(self, row: Row) -> Row:
        name, tenant = row["name"], ""
        if row["kind"] != "budget":
            scopes = {name[0]} if row["kind"] == "stop" else self._budgets.scopes(name[0])
            name, tenant = self._keyed(scopes, name), name[1]
        new: Row = self._aliases.record(row, tenant, theirs=name != row["name"])
        return new | {"name": name}

    def _audit(self, row: Row) -> Row:
        aliases, action, subject = self._aliases, row["action"], row["subject"]
        tenant, theirs = "", False
        if action in (*_BY_KEY, "set stop", "delete stop"):
            scopes = self._budgets.scopes(subject[0]) if action in _BY_KEY else {subject[0]}
            tenant, subject = subject[1], self._keyed(scopes, subject)
            theirs = subject != row["subject"]
        elif action in (*KINDS, "reverse credit", "clear hold"):
            tenant, subject = subject[0], [aliases.name("tenant", "", subject[0]), subject[1]]
            theirs = aliases.is_theirs(tenant, {"id": subject[1]})
        elif action.endswith(" token"):
            token = self._named_token(row["after"])
            return row | {
                "actor": aliases.actor(row["actor"], ""),
                "subject": [token["name"], token.get("tenant") or ""],
                "after": token,
            }
        elif action.endswith(" quarantined") and subject and subject[0] in self._quarantined:
            tenant, theirs = aliases.tenant, self._quarantined[subject[0]]
        elif action in ("import", "reverse import"):
            subject = [aliases.text(each, "") for each in subject]
        details = {name: row[name] for name in ("actor", "before", "after")}
        new: Row = aliases.record(details, tenant, theirs=theirs)
        return row | new | {"subject": subject}

    def _named_token(self, token: Row) -> Row:
        aliases, tenant = self._aliases, token.get("tenant")
        new: Row = aliases.record(token)
        if tenant and aliases.is_theirs(tenant, token):
            return new | {"name": aliases.alias(token["name"]), "tags": None}
        return new | {"name": aliases.text(token["name"], tenant)} if tenant else new

    def _token(self, row: Row) -> Row:
        """Theirs is revoked, since it would go on booking calls under the alias."""
        new = self._named_token(row) | {"digest": row["digest"]}
        if self._aliases.is_theirs(row["tenant"], row):
            new["revoked_at"] = row["revoked_at"] or self._now
        return new

    def _import(self, row: Row) -> Row:
        return row | {"name": self._aliases.text(row["name"], "")}

    def _answer(self, row: Row) -> Row:
        """A repeat of that change is then told only that it was made."""
        aliases, answer = self._aliases, row["answer"]
        is_named = answer and (self._mentions(answer) or aliases.text(answer, "") != answer)
        return row | {"answer": None} if is_named else row

    def _item(self, row: Row) -> Row:
        """Of the quarantine. Its fingerprint stays, so that the same bytes are not kept again."""
        aliases, body = self._aliases, bytes.fromhex(row["body"].removeprefix("\\x"))
        try:
            event = {"tenant": row["tenant"] or "default"} | decode(body)
            is_changed = (new := aliases.record(event)) != event
            body = encode(new) if is_changed else body
        except (ValueError, TypeError, RecursionError):
            is_changed = False
        text = body.decode(errors="replace")
        is_within = row["tenant"] or aliases.tenant == "default" or aliases.tenant in text
        if is_within and self._mentions(text):  # where only a person could make it out
            body, is_changed = b"", True
        if not is_changed:
            return row
        tenant = row["tenant"] and aliases.name("tenant", "", row["tenant"])
        return row | {"tenant": tenant, "reason": BLANK, "body": f"\\x{body.hex()}"}


def _rules(settings: Table) -> Expression:
    return settings.c.kind.in_(["budget", "key", "stop"])


def _spellings(name: str) -> set[str]:
    """As it is, and as JSON may have it."""
    return {name, *(json.dumps(name, ensure_ascii=each)[1:-1] for each in (True, False))}
