"""Export and convert: a broker or another tool's file becomes an inventory, and that a topology file."""
