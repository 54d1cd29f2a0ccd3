"""A project's own dependency files, locks and index settings."""
