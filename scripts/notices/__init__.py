"""The licence notices of the code that is linked into the library and the worker."""
