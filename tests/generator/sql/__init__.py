"""The parts of a query that many shapes share: conditions, expressions, aggregates, subqueries and trees of joins."""
