"""One file a rule. Each takes records and returns findings; none keeps state or reads a clock."""
