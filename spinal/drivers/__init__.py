"""Wire protocols and transports of drives, IMUs and input devices."""
