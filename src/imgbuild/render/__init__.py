"""A lock to a build context."""
