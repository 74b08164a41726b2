"""Runs a whole suite of queries through every engine. `runner` is the entry, and the suites are in bench.cases."""
