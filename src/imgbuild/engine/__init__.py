"""The container engine: a place to build, run and load images."""
