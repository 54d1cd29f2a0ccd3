"""Stand-ins and servers that the tests make for themselves."""
