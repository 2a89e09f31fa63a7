"""Passes requests on and meters them. It knows no tokens, and needs only the base install."""
