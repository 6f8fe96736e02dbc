"""RVCL on its authors' encoders. Each module runs as `python -m benchmarks.rvcl.NAME`."""
