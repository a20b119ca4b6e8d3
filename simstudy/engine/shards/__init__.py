"""Splits a study among independent jobs, and merges stores."""
