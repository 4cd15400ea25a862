"""Finds the fault that explains a recording, from what hardware records and from the robot's model.

Each fault implies a true motion, which is put into the model's equations of motion. A fault is a suspect
if it removes much of the error that remains. Simulations illustrate the suspects, and do not rank them.
"""
