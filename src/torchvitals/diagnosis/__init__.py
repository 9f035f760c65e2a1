"""Pure rules, the same live and offline: OOM risk and findings."""
