"""From declared and live resources to a plan. No I/O."""
