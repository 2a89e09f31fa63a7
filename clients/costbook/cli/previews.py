"""Prints what a change to a price or a discount comes to."""

from costbook.cli.output import Table, escaped, say, to_stderr
from costbook.core.pricing.preview import Preview
from costbook.core.pricing.versions import spoken
from costbook.store.pricing.changes import PricesApplied


def print_previews(applied: PricesApplied) -> None:
    for preview in applied.previews:
        _print_preview(preview)


def print_warnings(applied: PricesApplied) -> None:
    for warning in applied.warnings:
        to_stderr(f"warning: {escaped(warning)}")


def _print_preview(preview: Preview) -> None:
    title = preview.name
    title += f", from {spoken(preview.effective_from)}" if preview.effective_from else ""
    title += f", until {spoken(preview.until)}" if preview.until else ""
    if preview.rates:
        title += f": {preview.price_before or 'no price'} -> {preview.price_after or 'no price'}"
    say(title)
    rates = Table(preview.rates)
    rates.column("Rate", lambda each: each.rate)
    rates.column("Before", lambda each: each.before)
    rates.column("After", lambda each: each.after)
    rates.column("", lambda each: each.change)
    rates.print()
    calls = Table(preview.samples)
    calls.column(f"A call to {preview.model}", lambda each: each.call)
    calls.column("USD before", lambda each: each.before_usd)
    calls.column("USD after", lambda each: each.after_usd)
    calls.column(
        "", lambda each: "unpriced" if each.after_usd is None else "estimate" * (not each.exact)
    )
    calls.print()
    say("")
