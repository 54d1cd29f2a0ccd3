"""The order of the steps for each command, and the records that they leave."""
