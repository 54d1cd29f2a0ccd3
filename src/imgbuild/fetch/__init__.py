"""Fetching from package indexes, conda-forge and git, with the host's settings."""
