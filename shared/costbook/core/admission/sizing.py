"""How much a call is held at, given the room that its hard budgets have left."""

from bisect import bisect_left
from decimal import Decimal

from costbook.core.admission.counters import Amounts, Quantity
from costbook.core.admission.requests import DEFAULT_OUTPUT_TOKENS, Admit
from costbook.core.admission.verdicts import Assessment
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.model import REFUSING
from costbook.core.budgets.routing import Route
from costbook.core.money import ZERO

# Room is tight when fewer than this many such calls would fit in it.
AMPLE_CALLS = 20


class Sizing:
    """Starts at the call's whole worst case, and gives way only as far as the call allows."""

    __slots__ = (
        *("_call", "_route", "_sheet", "asked", "assessment", "fits", "need"),
        *("least_usd", "output_tokens", "should_count", "usd"),
    )

    def __init__(self, sheet: Worksheet, call: Admit, route: Route) -> None:
        self._sheet, self._call, self._route = sheet, call, route
        asked = call.max_output_tokens
        if asked is None:
            asked = DEFAULT_OUTPUT_TOKENS if call.model and call.max_usd is None else 0
        self.asked = asked
        self.fits: int | None = None  # the most output tokens that would, if it is refused
        self.least_usd: Decimal | None = None  # its worst case with the shortest answer allowed
        self.should_count = False
        self._try(asked, call.unseen_tokens)
        if (call.tight_output_tokens or call.unseen_tokens) and self._is_tight():
            self.should_count = call.countable
            self._try(min(call.tight_output_tokens or asked, asked))
            self._lower_to_fit()
            if call.unseen_tokens and not self.assessment.refuses:
                self._add_unseen()
        else:
            self._lower_to_fit()

    def _try(self, output_tokens: int, unseen_tokens: int = 0) -> None:
        call = self._call
        input_tokens = call.input_tokens + unseen_tokens
        self.output_tokens, self.usd = output_tokens, call.max_usd
        if call.max_usd is None and call.model:
            config = self._sheet.config
            self.usd = config.prices.worst_case(
                call.provider,
                call.model,
                input_tokens=input_tokens,
                max_output_tokens=output_tokens,
                service_tier=call.service_tier,
                web_searches=call.web_searches,
                units=call.units,
                audio=call.audio,
                at=self._sheet.now,
            )
            if config.net_prices.discounts and self.usd:
                # An advisor, a fallback and a hosted tool each come with unseen input or a fee.
                uses_others = bool(call.unseen_tokens or call.units)
                self.usd = config.net_prices.discounted_hold(
                    self.usd, call.provider, call.model, self._sheet.now, uses_others=uses_others
                )
        self._assess(Amounts(self.usd or ZERO, input_tokens + output_tokens, 1))

    def _assess(self, need: Amounts) -> None:
        self.need = need
        self.assessment = Assessment(self._sheet, self._route, len(self._call.ancestors), need)

    def _refuses(self, output_tokens: int) -> bool:
        self._try(output_tokens)
        return self.assessment.refuses

    def _lower_to_fit(self) -> None:
        if not (self.assessment.refuses and self._call.model):
            return
        wanted, least = self.output_tokens, self._call.min_output_tokens
        first_refused = bisect_left(range(wanted), True, key=self._refuses)
        self.fits = first_refused - 1
        if least is not None and self.fits < least < wanted:
            self._try(least)
            self.least_usd = self.usd
        self._try(self.fits if least is not None and self.fits >= max(least, 1) else wanted)

    def _add_unseen(self) -> None:
        """Hold the ceiling or, if that is more, all that is left, so that the call runs alone."""
        self._try(self.output_tokens, self._call.unseen_tokens)
        room = self._room()
        if self.usd is not None:
            self.usd = Decimal(min(self.usd, room.get("usd", self.usd)))
        tokens = int(min(self.need.tokens, room.get("tokens", self.need.tokens)))
        self._assess(Amounts(self.usd or ZERO, tokens, 1))

    def _is_tight(self) -> bool:
        room = self._room()
        needs: dict[str, Quantity] = {"usd": self.need.usd, "tokens": self.need.tokens}
        return any(needs.get(measure, 0) * AMPLE_CALLS > left for measure, left in room.items())

    def _room(self) -> dict[str, Quantity]:
        """For each measure, the least that a hard limit has left, leaving live holds aside."""
        room: dict[str, Quantity] = {}
        for counter_key in self._route:
            for rule in self._sheet.rules(counter_key):
                if rule.action in REFUSING and rule.enforce == "hard":
                    for gauge in self._sheet.counters[counter_key.id].gauges(rule):
                        left = max(gauge.limit - gauge.spent - gauge.unsettled, 0)
                        room[gauge.measure] = min(left, room.get(gauge.measure, left))
        return room
