"""An image as a list of packages: what each holds and needs, and which GPUs it serves."""
