"""The benchmark's own failure."""


class BenchError(Exception):
    """A measurement could not be made, or cannot be trusted."""
