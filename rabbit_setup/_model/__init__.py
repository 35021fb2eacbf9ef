"""Plain data and names that every layer shares. Standard library only."""
