"""Predicting what a cell will serve, from measured packages and with no engine."""
