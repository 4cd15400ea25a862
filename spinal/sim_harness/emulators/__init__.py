"""Emulated firmware: a module for each drive family and IMU."""
