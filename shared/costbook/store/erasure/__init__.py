"""Removing a user's or a tenant's names from every table."""
