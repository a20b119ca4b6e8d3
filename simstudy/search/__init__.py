"""Solving for a factor: a search algorithm that is a pure function of the data, and a loop over a session."""
