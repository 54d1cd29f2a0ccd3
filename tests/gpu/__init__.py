"""`make test-gpu`. It runs on the machine's own Python, so it needs only the standard library."""
