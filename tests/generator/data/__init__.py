"""Random tables, their column types, and the values that queries compare their columns with."""
