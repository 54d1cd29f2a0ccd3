"""`matrix build` and `bake`."""
