"""As many workers as the backlog calls for."""
