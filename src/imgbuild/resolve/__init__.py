"""A cell to a lock."""
