"""The service's supervisor, which decides on each request and keeps the robot connected.

Stops arrive on a socket of their own, so no client can delay them. Each client that sends targets or
signals has a thread of lower priority, and its stream loses the sender when that socket or the lease ends.
"""
