"""The management HTTP API."""
