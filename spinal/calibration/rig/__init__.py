"""`spinal rig`: a ladder of tests, from unpowered checks to walking, each held against simulation."""
