"""`status`, `check`, `generate` and `scale`."""
