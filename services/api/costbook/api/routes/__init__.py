"""The routes, a module for each topic."""

from costbook.api.routes import (
    activity,
    budgets,
    controls,
    prices,
    quarantine,
    reports,
    tokens,
    workers,
)

_MODULES = (workers, activity, reports, budgets, prices, controls, quarantine, tokens)
ALL_ROUTES = [module.routes for module in _MODULES]
