"""Random tables and queries, whose answers are compared with those of PostgreSQL alone.

`runner` makes each table with `data`, asks `queries` for a query, has `checks` compare its results, and records in
`coverage` whether the device ran it. Imports run one way: `dashboards` -> `shapes` -> `sql` -> `data`. Of those,
`checks` uses only `sql` and `data`.
"""
