"""Reading an image wherever it is, and checking a built one against its lockfile."""
