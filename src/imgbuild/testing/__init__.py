"""Running the tests of a sealed image."""
