"""Read PyTorch profiler traces."""
