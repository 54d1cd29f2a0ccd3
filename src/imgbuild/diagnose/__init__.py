"""Logs and hosts to findings."""
