"""Scores a policy over many simulated episodes, and finds where it breaks.

An episode follows from the scenario, the seed and its name, so the number of workers changes no result.
A delay builds up gradually, as a queue would, so that no drive seems silent when it begins.
"""
