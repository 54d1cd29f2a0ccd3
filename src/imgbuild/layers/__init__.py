"""Writing an image's layers from its locked packages, with no container."""
