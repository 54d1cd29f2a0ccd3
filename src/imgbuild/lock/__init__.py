"""Requirements and targets to a lockfile, and its predicted verdicts."""
