"""Finds serial IMUs and changes their settings. None of this runs in the tick."""
