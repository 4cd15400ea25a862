"""Spinal takes a trained robot policy to real motors."""

import os

import lazy_loader

# onnxruntime uploads telemetry unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The public names are in __init__.pyi. Each loads on first use, so a command imports only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
