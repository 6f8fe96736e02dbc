"""Encoders that others trained, run by transformers or onnxruntime. No bound gets through them."""

import os

# Left alone, transformers fetches compiled code from the hub for some layers, and runs it.
os.environ["USE_HUB_KERNELS"] = "NO"
# Left alone, onnxruntime reports its use to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
