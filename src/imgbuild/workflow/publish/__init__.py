"""`matrix publish` and `rollback`."""
