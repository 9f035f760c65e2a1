"""Turn hook events into steps and phases. Imports neither torch nor OpenTelemetry."""
