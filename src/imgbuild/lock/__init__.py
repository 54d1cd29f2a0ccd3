"""Requirements and targets to a lock, and its predicted verdicts."""
