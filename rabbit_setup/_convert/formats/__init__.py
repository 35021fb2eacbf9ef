"""The formats of other tools. Each reader adds to an inventory what that tool would make on a broker."""
