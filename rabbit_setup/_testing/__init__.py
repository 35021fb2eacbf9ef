"""Help for the tests of applications."""
