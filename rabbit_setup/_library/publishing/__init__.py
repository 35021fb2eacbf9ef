"""The publisher and its fallbacks."""
