"""Writes recordings in the formats that other tools open."""
