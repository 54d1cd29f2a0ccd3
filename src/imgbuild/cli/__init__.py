"""One thin module a command; the only place that prints or exits.

Commands import what they need when they run, so that each starts quickly.
"""
