"""Random tables and queries, whose answers are compared with those of PostgreSQL alone."""
