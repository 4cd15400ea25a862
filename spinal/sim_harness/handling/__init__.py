"""A person's hands on a simulated robot, and the commands that move them."""
