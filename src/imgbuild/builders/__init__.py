"""The back ends that turn a plan into an image, and the choice between them."""
