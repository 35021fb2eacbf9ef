"""`--scope`: what one team's files may touch."""
