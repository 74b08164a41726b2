"""The errors that fail a case of the benchmark."""


class BenchError(Exception):
    """A measurement could not be made, or cannot be trusted."""


class CancelledError(BenchError):
    """A statement was cancelled, or ran into statement_timeout."""
