"""Replace a queue or an exchange, by the method that the plan states."""
