"""What an erasure does to a record: each of the person's names gives way to an alias.

One name has one alias throughout, so every sum and limit stays with what it was about. The key
that makes the aliases is random and never stored, so they do not lead back to the names.
"""

import hmac
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from costbook.core.attributes import TAG_PREFIX

ALIAS_PREFIX = "erased-"
BLANK = "erased"

Named = tuple[str, str]  # an attribute or `tag:NAME`, and its value


@dataclass
class Aliases:
    tenant: str
    user: str | None  # None for the whole tenant
    own: set[Named] = field(default_factory=set)  # their users, threads and counted tags
    shared: set[Named] = field(default_factory=set)  # on their calls, but not theirs alone
    namesakes: set[Named] = field(default_factory=set)  # own, and also in use in another tenant
    counted_tags: set[str] = field(default_factory=set)  # some budget has counted by these
    corrected: set[str] = field(default_factory=set)  # the ids of their corrected events
    _key: bytes = field(default_factory=secrets.token_bytes, repr=False)

    def alias(self, name: str) -> str:
        return ALIAS_PREFIX + hmac.digest(self._key, name.encode(), "sha256")[:8].hex()

    def own_values(self, attribute: str) -> list[str]:
        return [value for name, value in self.own if name == attribute]

    def is_theirs(self, tenant: str, call: Mapping[str, Any]) -> bool:
        """A call that names no user belongs to its thread's."""
        if tenant != self.tenant:
            return False
        user, event = call.get("user"), call.get("corrects") or call.get("id")
        if self.user in (None, user) or str(event) in self.corrected:
            return True
        return not user and ("thread", str(call.get("thread"))) in self.own

    def name(self, attribute: str, tenant: str, value: str) -> str:
        """An attribute's value within a tenant. An empty tenant means any."""
        if attribute == "tenant":
            is_erased = self.user is None and value == self.tenant
        elif attribute in ("user", "thread") and tenant:
            is_erased = tenant == self.tenant and (not self.user or (attribute, value) in self.own)
        else:
            is_erased = (attribute, value) in self.own and (attribute, value) not in self.namesakes
        return self.alias(value) if value and is_erased else value

    def text(self, text: str, tenant: str, *, theirs: bool = False) -> str:
        """What a person wrote. About them, it goes whole; elsewhere only their names do."""
        if theirs:
            return text and BLANK
        if self.user and tenant not in ("", self.tenant):
            return text
        return self._mentions.sub(lambda found: self.alias(found[0]), text)

    def actor(self, actor: str, tenant: str) -> str:
        """An end user, or a token that is bound to the tenant. Operators' names stay."""
        who = actor.removesuffix(f" of tenant {self.tenant}")
        name = who.removeprefix("end user ")
        is_within = who != actor or (name != who and tenant == self.tenant)
        if not is_within or self.user not in (None, name):
            return actor
        within = f" of tenant {self.name('tenant', '', self.tenant)}" if who != actor else ""
        return who.removesuffix(name) + self.alias(name) + within

    def record(self, value: Any, tenant: str = "", *, theirs: bool = False) -> Any:
        """Any row or JSON value, going by its fields' names. `tenant` applies if it has none."""
        if isinstance(value, list):
            return [self.record(each, tenant, theirs=theirs) for each in value]
        if not isinstance(value, dict):
            return value
        tenant = str(value.get("tenant") or tenant)
        theirs = theirs or self.is_theirs(tenant, value)
        return {name: value[name] and self._field(value, name, tenant, theirs) for name in value}

    def _field(self, record: dict[str, Any], name: str, tenant: str, theirs: bool) -> Any:
        match name, record[name]:
            case "tenant" | "corrects_tenant", str(value):
                return self.name("tenant", tenant, value)
            case "thread", str(value) if theirs and (name, value) not in self.shared:
                return self.alias(value)
            case "user" | "thread", str(value):
                return self.name(name, tenant, value)
            case "key", str(value) if "scope" in record:
                return self.name(str(record["scope"]), tenant, value)
            case "tags", dict(tags):
                return self._tags(tags, tenant, theirs)
            # The digest is of the whole event, so it could confirm a guess at the name.
            case "trace_id" | "span_id" | "response_id" | "digest", _ if theirs:
                return None
            case "idempotency_key", str(value):
                return None if theirs else self.text(value, tenant)
            case "reason" | "message", str(value):
                return self.text(value, tenant, theirs=theirs)
            case "actor" | "author" | "created_by", str(value):
                return self.actor(value, tenant)
            case "match", dict(conditions):
                return {each: self._matched(conditions, each) for each in conditions}
        return self.record(record[name], tenant, theirs=theirs)

    def _tags(self, tags: dict[str, Any], tenant: str, theirs: bool) -> dict[str, str] | None:
        kept = {}
        for name, value in tags.items():
            if name in self.counted_tags:
                kept[name] = self.name(TAG_PREFIX + name, "", str(value))
            elif not theirs:  # Someone else's call may name them.
                is_named = tenant == self.tenant and str(value).lower() == (self.user or "").lower()
                kept[name] = self.alias(str(value)) if value and is_named else value
        return kept or None

    def _matched(self, conditions: dict[str, list[str]], attribute: str) -> list[str]:
        """A budget goes on matching the calls that it did, a namesake's among them."""
        values, tenants = conditions[attribute], conditions.get("tenant", ())
        if attribute in ("user", "thread") and tenants and self.tenant not in tenants:
            return values
        within = self.tenant if len(tenants) == 1 else ""
        found = {self.name(attribute, within, value) for value in values}
        found.update(self.alias(value) for value in values if (attribute, value) in self.namesakes)
        return sorted(found)

    @cached_property
    def _mentions(self) -> re.Pattern[str]:
        """A whole tenant's users and threads are too many, and its own texts go whole."""
        names = {value for name, value in self.own if self.user or name.startswith(TAG_PREFIX)}
        return re.compile(whole_words(*names, self.user or self.tenant).pattern, re.IGNORECASE)


def whole_words(*names: str) -> re.Pattern[str]:
    """Finds "ada" in "for ada.", and not in "adam", "ada-2" or "b.ada@example.com"."""
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?<!\w[.@+-])(?:{either})(?![.@+-]?\w)")
