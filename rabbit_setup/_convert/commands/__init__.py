"""`export` and `convert`."""
