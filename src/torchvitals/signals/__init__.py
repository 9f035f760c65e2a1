"""Turn records into spans, metric points and events."""
