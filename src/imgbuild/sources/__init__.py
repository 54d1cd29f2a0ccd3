"""The package indexes and channels that this host uses."""
