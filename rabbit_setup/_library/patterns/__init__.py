"""Handlers and processors that teams would otherwise each write."""
