"""Measures planish beside its peers. Run it as `tools/dev bench`."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report each model that it loads.
