"""Spinal takes a trained robot policy to real motors."""

import os

# onnxruntime uploads telemetry unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
