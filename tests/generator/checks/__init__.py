"""Runs a query with the device and without it, and decides whether the two results agree."""
