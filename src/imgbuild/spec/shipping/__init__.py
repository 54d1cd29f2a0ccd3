"""Finding the Dockerfiles that a project ships, and writing a row for each."""
