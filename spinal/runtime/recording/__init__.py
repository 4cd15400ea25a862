"""The flight recorder: writing, keeping, reading and replaying MCAP files."""
