"""Keeps tenants apart, though they share the operator's account at each provider."""
