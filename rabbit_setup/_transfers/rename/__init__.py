"""`renamed_from`: carry a queue over to its new name, and delete the old one once nobody can reach it."""
