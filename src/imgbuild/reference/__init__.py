"""What is known beforehand of GPUs, drivers, NVIDIA's libraries and packages."""
