"""`apply` and `destroy`."""
