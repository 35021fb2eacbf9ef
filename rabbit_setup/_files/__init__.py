"""From files to resources. `topology.py` lists the steps."""
