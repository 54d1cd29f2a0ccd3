"""Facts to verdicts and findings. Nothing here reads a file or the network."""
