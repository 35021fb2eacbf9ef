"""`route` and `graph`: show what the files do, with no broker."""
