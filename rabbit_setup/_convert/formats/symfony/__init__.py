"""The configuration of a Symfony application, as the objects that it declares."""
