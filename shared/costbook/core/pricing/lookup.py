"""Which price applies to a name at an instant: the operator's, a rule's or the catalogue's."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from costbook.core import facts
from costbook.core.model_names import MAX_ENTRY_NAME_LENGTH, full_name, identify, undated
from costbook.core.pricing.catalogue import Catalogue
from costbook.core.pricing.feed import load_catalogue
from costbook.core.pricing.listing import Listing, added_entries, find_listing, free_price
from costbook.core.pricing.price import Price

BEGINNING = datetime.min.replace(tzinfo=UTC)
END = datetime.max.replace(tzinfo=UTC)
SELF_HOSTED = "ollama:*"
MAX_ALIAS_STEPS = 16

Name = tuple[str | None, str]
Path = tuple[Name, ...]  # The aliases followed so far.


class Match(NamedTuple):
    source: str  # "operator", "catalogue", "self-hosted" or, for a router, "ceiling"
    name: str
    price: Price
    exact: bool = True
    alias: str | None = None  # The operator's entry that led here.
    router: "Match | None" = None  # The router that chose this model, whose price is added.

    @property
    def entry(self) -> str:
        label = f"{self.source} {self.name}"
        if self.router:
            return f"{label} through {self.router.entry}"
        return f"{label} (alias {self.alias})" if self.alias else label


class Moment:
    """An instant, and the span around it in which no price that was consulted changes."""

    def __init__(self, at: datetime) -> None:
        self.at, self.start, self.end = at, BEGINNING, END
        self.broken_alias = False

    def narrow(self, change: datetime) -> None:
        if change <= self.at:
            self.start = max(self.start, change)
        else:
            self.end = min(self.end, change)


class _OperatorEntry:
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._starts: list[datetime] = []
        self._versions: list[Price | str] = []
        for version in stored["versions"]:
            arguments = dict(version)
            start = arguments.pop("effective_from", None)
            self._starts.append(datetime.fromisoformat(start) if start else BEGINNING)
            self._versions.append(arguments.get("alias") or Price(**arguments))

    def version(self, moment: Moment) -> Price | str | None:
        for start in self._starts:
            moment.narrow(start)
        index = bisect_right(self._starts, moment.at)
        return self._versions[index - 1] if index else None


class PriceLookup:
    def __init__(self, prices: Mapping[str, Any], catalogue: Any | None) -> None:
        self._stored_catalogue = catalogue
        self._operator = {_key(None, name): _OperatorEntry(each) for name, each in prices.items()}
        self._by_model: dict[str, list[Name]] = {}
        self._snapshots: dict[Name, list[Name]] = {}
        for key in self._operator:
            provider, model = key
            self._by_model.setdefault(model, []).append(key)
            if undated(model) != model:
                self._snapshots.setdefault((provider, undated(model)), []).append(key)
        self._listed = lru_cache(maxsize=4096)(self._find_listed)

    @cached_property
    def catalogue(self) -> Catalogue:
        return load_catalogue(self._stored_catalogue)

    def find(
        self, provider: str | None, model: str, response_model: str | None, moment: Moment
    ) -> Match | None:
        asked = _key(provider, model)
        served = _key(asked[0], response_model) if response_model else asked
        found = self._choose(asked, served, moment)
        if response_model and (router := self._router(asked, moment)):
            chosen = None if self._router(served, moment) else self._resolve(served, moment)
            found = (chosen or _dearest_choice(router.name))._replace(router=router)
        # The operator said that this is another model, so any other price for it is a guess.
        return found._replace(exact=False) if found and moment.broken_alias else found

    def _router(self, key: Name, moment: Moment) -> Match | None:
        """The name's price, if that is a fee on top of the model which it routes to."""
        found = self._resolve(key, moment)
        routers = facts.about("router", found.name) if found else ()
        return found if any(router.get("adds_fee") for router in routers) else None

    def _choose(self, asked: Name, served: Name, moment: Moment) -> Match | None:
        if served == asked:
            return self._resolve(asked, moment)
        if found := self._operators(asked, moment) or self._operators(served, moment):
            return found
        if found := self._provider_wide(asked, moment):
            return found
        by_asked, by_served = self._catalogued(asked, moment), self._catalogued(served, moment)
        if by_asked is None or not by_asked.exact:
            return by_served or by_asked
        asked_stem, served_stem = undated(asked[1]), undated(served[1])
        # Bedrock answers "global.anthropic.claude-x" as "claude-x", and the route sets the price.
        if asked_stem != served_stem and asked_stem.endswith(served_stem):
            return by_asked
        if by_served and by_served.exact:
            return by_served
        if asked_stem == served_stem or (by_served and by_served.name == by_asked.name):
            return by_asked
        return by_served or by_asked._replace(exact=False)

    def candidates(self, provider: str | None, model: str, moment: Moment) -> list[Match]:
        """Every price that a call for this name may get: the response may name a snapshot."""
        asked = _key(provider, model)
        if router := self._router(asked, moment):
            return [_dearest_choice(router.name)._replace(router=router)]
        if (found := self._resolve(asked, moment)) is None:
            name = full_name(*asked)
            return [_dearest_choice(name)] if any(facts.about("router", name)) else []
        snapshots = [self.find(*asked, name, moment) for _, name in self._snapshots.get(asked, ())]
        return [found, *filter(None, snapshots)]

    def everything(self, at: datetime) -> Iterator[Match]:
        """The operator's entries, the rule, and the catalogue's entries that they leave."""
        moment = Moment(at)
        taken = set()
        for key in self._operator:
            if found := self._follow(key, moment, ()):
                taken.add(full_name(*key))
                yield found
        if SELF_HOSTED not in taken:
            yield Match("self-hosted", SELF_HOSTED, free_price())
        for entry in (*self.catalogue.entries(), *added_entries(self.catalogue)):
            if entry.name.lower() not in taken and (price := entry.price(at)):
                yield Match("catalogue", entry.name, price)

    def _resolve(self, key: Name, moment: Moment, path: Path = ()) -> Match | None:
        return (
            self._operators(key, moment, path)
            or self._provider_wide(key, moment, path)
            or self._catalogued(key, moment)
        )

    def _operators(self, key: Name, moment: Moment, path: Path = ()) -> Match | None:
        for spelling in self._spellings(key) if self._operator else ():
            if found := self._follow(spelling, moment, path):
                return found
        return None

    def _spellings(self, key: Name) -> Iterator[Name]:
        """The operator's entries that may be meant for a name, the likeliest first."""
        provider, model = key
        if len(model) > MAX_ENTRY_NAME_LENGTH:
            return
        yield key
        if provider:
            yield None, model
            yield None, f"{provider}/{model}"
        elif len(same := self._by_model.get(model, [])) == 1:
            yield same[0]
        elif "/" in model:
            prefix, _, rest = model.partition("/")
            yield prefix, rest
        if (stem := undated(model)) != model:
            # A snapshot takes its model's price, unless it is known to have a price of its own.
            own, shared = self._listed(key), self._listed((provider, stem))
            if own is None or shared is None or own.entry == shared.entry:
                yield from self._spellings((provider, stem))

    def _follow(self, key: Name, moment: Moment, path: Path) -> Match | None:
        entry = self._operator.get(key)
        version = entry.version(moment) if entry else None
        if isinstance(version, Price):
            return Match("operator", full_name(*key), version)
        if version is None or key in path or len(path) >= MAX_ALIAS_STEPS:
            return None
        if found := self._resolve(_key(None, version), moment, (*path, key)):
            return found._replace(alias=full_name(*key))
        moment.broken_alias = True
        return None

    def _provider_wide(self, key: Name, moment: Moment, path: Path = ()) -> Match | None:
        provider, model = key
        if found := self._follow((provider, "*"), moment, path):
            return found
        # Ollama also relays to its own paid cloud, under tags that say so.
        if provider == "ollama" and not model.endswith((":cloud", "-cloud")):
            return Match("self-hosted", SELF_HOSTED, free_price())
        return None

    def _catalogued(self, key: Name, moment: Moment) -> Match | None:
        if (listed := self._listed(key)) is None:
            return None
        entry, exact = listed
        for change in entry.changes(moment.at):
            moment.narrow(change)
        price = entry.price(moment.at)
        return Match("catalogue", entry.name, price, exact) if price else None

    def _find_listed(self, key: Name) -> Listing | None:
        provider, model = key
        if provider is None or len(model) > MAX_ENTRY_NAME_LENGTH:
            return None
        return find_listing(self.catalogue, provider, model)


def _dearest_choice(router: str) -> Match:
    rates = next(facts.about("router", router))["rates"]
    return Match("ceiling", router, Price(**rates), exact=False)


def _key(provider: str | None, model: str) -> Name:
    return identify(provider, model.lower())
