"""Times opencl_ext against parallel PostgreSQL and DuckDB, on the server that the PG* variables name."""
