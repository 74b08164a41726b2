"""Servers, sessions and comparisons that the tests share."""
