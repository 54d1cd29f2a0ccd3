"""Choosing the framework's build and its CUDA libraries, or proposing a row that has one."""
