"""The public functions, and the runs that the commands share with them."""
