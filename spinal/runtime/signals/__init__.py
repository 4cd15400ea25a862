"""Computes the signals of a policy: its inputs that no sensor measures.

The values of an outside signal never pass through the servo. It gets only their time of measurement, and
carries out `on_stale` from that, so the reaction is recorded and replays.
"""
