"""USB adapters that carry CAN frames over a serial port, each as a python-can interface."""
