"""Present profiler traces. Importing this needs no extra; reading a trace does."""

from torchvitals.report.profile.captured import captures
from torchvitals.report.profile.comparison import compare_traces

__all__ = ["captures", "compare_traces"]
