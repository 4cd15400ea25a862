"""Emulated USB adapters, each between a serial line and a CAN bus. They share no code with the drivers."""
