"""Finds the fault that explains a recording, from what hardware records and from the robot's model."""
