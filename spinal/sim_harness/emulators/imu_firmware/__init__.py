"""The settings and commands of the emulated IMUs. They share no code with the drivers."""
