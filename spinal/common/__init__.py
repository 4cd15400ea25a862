"""Plumbing that every part uses: errors, files, records and compiled kernels."""
