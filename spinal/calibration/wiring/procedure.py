wiring=None
