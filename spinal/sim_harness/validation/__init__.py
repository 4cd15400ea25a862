"""Scores a policy over many simulated episodes, and finds where it breaks."""
