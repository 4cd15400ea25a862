"""Checks of the host. They change nothing, send no frame and open no device."""
