"""MuJoCo behind emulated drives and IMUs."""
