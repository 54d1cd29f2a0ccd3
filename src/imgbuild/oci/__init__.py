"""Images as data, and the registries that hold them."""
