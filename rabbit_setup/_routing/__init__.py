"""Which policy applies to an object, and where a message goes. No I/O."""
