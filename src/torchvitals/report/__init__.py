"""Present results in the terminal and as offline HTML."""
