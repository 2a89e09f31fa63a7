"""What finance does with the log: export, import, correct, close and reconcile."""
