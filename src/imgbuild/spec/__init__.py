"""matrix.yaml to cells."""
