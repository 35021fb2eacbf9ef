"""`publish`, `work` and `spool`."""
