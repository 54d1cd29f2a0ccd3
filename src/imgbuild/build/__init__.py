"""A build context to an image, with BuildKit or the classic builder."""
