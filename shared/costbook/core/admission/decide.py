"""Answers to workers' requests: pure functions of a worksheet."""

from datetime import timedelta
from decimal import Decimal

from costbook.core.admission import refusals
from costbook.core.admission.answers import Decision
from costbook.core.admission.counters import Hold
from costbook.core.admission.requests import Admit, Check, Release, Renew
from costbook.core.admission.sizing import Sizing
from costbook.core.admission.verdicts import Assessment, Verdict
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import Attributes, Identity, category_of
from costbook.core.budgets.model import NO_LIMITS
from costbook.core.budgets.routing import Route
from costbook.core.model_names import identify
from costbook.core.money import ZERO, dollars

_ALLOWED = Decision("allowed")
_COUNT_FIRST = Decision("refused", "input.unseen", "room is tight; count the input, and ask again")
_CLOSED = Decision("refused", "hold.closed", "this id has no hold, or its hold was closed")


def normalise(call: Attributes) -> None:
    """Give names one spelling, so that a check and its event use the same counters."""
    if call.model:
        call.provider, call.model = identify(call.provider, call.model)
    if not call.category:
        call.category = category_of(call.caller)


def identities(request: Check | Admit | Renew | Release) -> list[Identity]:
    """The holds that deciding this request may read."""
    if isinstance(request, Check):
        return []
    if isinstance(request, Admit) and request.parent:
        return [(request.tenant, request.id), (request.tenant, request.parent)]
    return [(request.tenant, request.id)]


def decide(sheet: Worksheet, request: Check | Admit | Renew | Release, route: Route) -> Decision:
    if isinstance(request, Check):
        return _check(sheet, request, route)
    if isinstance(request, Admit):
        decision = _admit(sheet, request, route)
        if request.ancestors and not decision.allowed:
            _forget_unopened(sheet, route[len(request.ancestors)].id)
        return decision
    if isinstance(request, Renew):
        return _renew(sheet, request)
    release(sheet, (request.tenant, request.id))
    return _ALLOWED


def release(sheet: Worksheet, identity: Identity) -> None:
    sheet.take_hold(identity)
    if identity not in sheet.closed:
        sheet.closed.add(identity)
        sheet.released.append(identity)


def lapse(sheet: Worksheet, identity: Identity) -> None:
    hold = sheet.holds.get(identity)
    if hold and not hold.unsettled and hold.lease_until <= sheet.now:
        sheet.alter_hold(identity, unsettled=True)


def _check(sheet: Worksheet, check: Check, route: Route) -> Decision:
    if (barred := refusals.stopped(sheet, check)) is not None:
        return barred
    if check.start is not None:
        return _start(sheet, check, route)
    if not check.quiet and (barred := refusals.unattributed(sheet, check)) is not None:
        return barred
    return _read(sheet, check, route)


def _read(sheet: Worksheet, check: Check, route: Route) -> Decision:
    assessment = Assessment(sheet, route, len(check.ancestors), None)
    if obstacle := assessment.binding:
        decision = refusals.obstructed(sheet, check, route, obstacle, quiet=check.quiet)
    else:
        decision = Decision("allowed")
    decision.remaining_usd = _remaining(assessment)
    if check.detail:
        decision.budgets = [state for counter_key in route for state in sheet.states(counter_key)]
    return decision


def _start(sheet: Worksheet, check: Check, route: Route) -> Decision:
    """Tighten the execution's own limits, and keep the execution only if it may run."""
    depth = len(check.ancestors)
    counter_key = route[depth]
    counter = sheet.counters[counter_key.id]
    new = counter_key.id in sheet.absent and counter_key.id not in sheet.changed
    if new:
        counter.notes = sheet.opening_notes(route, depth)
    before = counter.noted().run
    after = sheet.run_rule(route, (before or NO_LIMITS).tightened(check.start or NO_LIMITS))
    counter.noted().run = after
    if not new:
        if after != before:
            sheet.change(counter_key)
            sheet.tightened.append(counter_key)
        decision = _read(sheet, check, route)
        decision.resumed_usd = counter.spent_usd
        return decision
    assessment = Assessment(sheet, route, depth, None)
    obstacle = assessment.binding
    if obstacle is None or (obstacle.verdict is Verdict.PAUSED and obstacle.counter_key.within):
        sheet.open_executions(check, route, sheet.now)
        counter.noted().run = after
    decision = _read(sheet, check, route)
    _forget_unopened(sheet, counter_key.id)
    return decision


def _admit(sheet: Worksheet, call: Admit, route: Route) -> Decision:
    identity = call.tenant, call.id
    if hold := sheet.holds.get(identity):  # asked twice
        return _held(hold, None)
    if identity in sheet.closed:
        return _CLOSED
    for barred in (refusals.stopped(sheet, call), refusals.unattributed(sheet, call)):
        if barred is not None:
            return barred
    if (parent := sheet.holds.get((call.tenant, call.parent or ""))) and not parent.waiting:
        sheet.alter_hold((parent.tenant, parent.id), waiting=True)
    depth = len(call.ancestors)
    if depth and route[depth].id in sheet.absent and route[depth].id not in sheet.changed:
        sheet.counters[route[depth].id].notes = sheet.opening_notes(route, depth)
    size = Sizing(sheet, call, route)
    usd, assessment, fits = size.usd, size.assessment, size.fits
    obstacle = assessment.binding
    # A service reports its own cost afterwards, which is enough for a soft budget.
    needs_price = assessment.remaining_usd is not None if call.model else assessment.hard_money
    if usd is None and needs_price and not assessment.refuses:
        return refusals.unpriced(sheet, call)
    if size.should_count and not assessment.refuses:
        return _COUNT_FIRST
    if obstacle:
        decision = refusals.obstructed(sheet, call, route, obstacle)
        decision.needed_usd, decision.remaining_usd = usd, _remaining(assessment)
        if fits is not None and assessment.refuses:
            decision.fits_output_tokens = max(fits, 0)
            if fits > 0:
                decision.message = f"{decision.message}; {fits:,} output tokens would fit"
            if size.least_usd:
                decision.message = f"{decision.message}; it can run with {dollars(size.least_usd)}"
        return decision
    if call.unreceipted and assessment.soft:
        return Decision("busy", "wait.receipts", "a soft budget needs this worker's last records")
    hold = Hold(
        *call.attribute_values(),
        id=call.id,
        admitted_at=sheet.now,
        lease_until=sheet.now + timedelta(seconds=call.lease_seconds),
        usd=usd,
        tokens=size.need.tokens,
        max_output_tokens=size.output_tokens if size.output_tokens < size.asked else None,
    )
    if sheet.absent:
        sheet.open_executions(call, route, sheet.now)
    sheet.put_hold(hold, route)
    return _held(hold, _remaining(assessment))


def _forget_unopened(sheet: Worksheet, name: str) -> None:
    """Drop a refused execution's limits, which must not bind the rest of the batch."""
    if name in sheet.absent and name not in sheet.changed:
        sheet.counters[name].notes = None


def _renew(sheet: Worksheet, renew: Renew) -> Decision:
    identity = renew.tenant, renew.id
    if identity not in sheet.holds:
        return _CLOSED
    if renew.job:  # nobody will renew it, so other calls must not wait for it
        sheet.alter_hold(identity, job=renew.job, unsettled=True)
    if sheet.holds[identity].job:
        return _ALLOWED
    if renew.lease_seconds and sheet.holds[identity].unsettled:  # its worker is alive after all
        sheet.alter_hold(identity, unsettled=False)
    hold = sheet.holds[identity]
    if renew.lease_seconds:
        hold.lease_until = max(hold.lease_until, sheet.now + timedelta(seconds=renew.lease_seconds))
        sheet.changed_holds.add(identity)
    if (stopped := refusals.stopped(sheet, hold)) is not None:
        return stopped
    route = sheet.route_of(hold)
    obstacle = Assessment(sheet, route, 0, None).binding
    if obstacle and obstacle.verdict is Verdict.EXHAUSTED:
        return refusals.obstructed(sheet, hold, route, obstacle)
    return _ALLOWED


def _held(hold: Hold, remaining_usd: Decimal | None) -> Decision:
    return Decision(
        "allowed",
        remaining_usd=remaining_usd,
        held_usd=hold.usd,
        max_output_tokens=hold.max_output_tokens,
    )


def _remaining(assessment: Assessment) -> Decimal | None:
    room = assessment.remaining_usd
    return None if room is None else Decimal(room) if room > 0 else ZERO
