"""`spinal setup`: finds adapters, drives and the IMU, and configures new ones."""
