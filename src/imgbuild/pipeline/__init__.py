"""The flow, for one cell and for a matrix."""
