"""`spinal ros`: a ROS 2 node that is a client of the service."""
