"""Whole queries. A shape is a kind of query, such as a scan or a top-N, whose coverage is counted separately."""
