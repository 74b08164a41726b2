"""The generated tables. Each is a class that implements `bench.dataset.Dataset`."""
