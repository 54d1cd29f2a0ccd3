"""A cell's tags in a registry: deciding how they move, signing, and picking one."""
