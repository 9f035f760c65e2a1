"""Read NVML, the allocator, the host and the process tree into plain records."""
