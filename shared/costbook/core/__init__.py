"""Money, periods, budgets, prices, usage and decisions: pure, with time passed in."""
