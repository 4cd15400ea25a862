"""The robot file, the servo tick, safety and the processes."""
