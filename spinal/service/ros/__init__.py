"""`spinal ros`: a ROS 2 node that is a client of the service.

Callbacks only check a message and keep the newest of each topic, while other threads wait for the service.
Stops have their own DDS participant, so they never wait for a command.
"""
