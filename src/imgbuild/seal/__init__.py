"""The last layer of an image, which holds its verdicts and the launcher's settings."""
