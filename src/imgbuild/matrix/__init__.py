"""matrix.yaml to cells: load, validate, multiply, exclude and select."""
