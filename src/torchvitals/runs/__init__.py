"""The run folder: write, thin, read and replay."""
