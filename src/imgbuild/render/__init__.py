"""A lockfile to a build context."""
