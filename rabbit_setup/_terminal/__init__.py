"""What every command shares: its options, and how it prints."""
