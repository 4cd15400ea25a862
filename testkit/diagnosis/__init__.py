"""Runs with a hidden fault, on which a diagnosis is judged."""
