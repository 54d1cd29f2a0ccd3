"""Running the GPU tests of a pushed image where the GPUs are, with no engine here."""
