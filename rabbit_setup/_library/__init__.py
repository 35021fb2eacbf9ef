"""The library that applications run: the publisher, the worker and patterns on top of them."""
