"""Carry messages from one queue to another: replace, rename and migrate."""
