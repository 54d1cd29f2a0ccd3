"""imgbuild. The command line is the interface: no Python name here is public."""

__version__ = "0.6.0"
