"""A local package."""
