"""Imports LEAPP bundles, whose models hold the whole step from readings to joint targets.

`inputs` maps each port's kind and connection to a term. A bundle is not trusted: only ONNX's own operators
are read, and only from files in its folder. A stated `sha256sum` does not cover external weights or
initial values.
"""
