"""The two-joint arm: its task, two ways to learn it, and the trials that score it."""
