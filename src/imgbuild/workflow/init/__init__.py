"""`imgbuild init`."""
