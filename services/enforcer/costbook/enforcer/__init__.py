"""The enforcer: answers checks and broadcasts notices."""
