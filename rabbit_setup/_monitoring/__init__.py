"""What the queues hold, and the alerts on it."""
