"""Carry a plan out on a broker, and read the result back."""
