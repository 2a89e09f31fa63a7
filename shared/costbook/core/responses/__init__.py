"""Readers of providers' responses: one module a format, each folding events into a Reading."""
