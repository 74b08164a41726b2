"""Times opencl_ext against parallel PostgreSQL and DuckDB, on the server that the PG* variables name.

`__main__` runs the `cases`. A case either times one query with `comparison`, or many with `suite`, on tables from
`datasets`. `summary` makes tables and a chart from the results. The other modules here are what those folders share,
and import none of them.
"""
