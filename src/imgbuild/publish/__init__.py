"""Pushing, promoting and choosing among published tags."""
