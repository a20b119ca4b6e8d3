"""The config of a density study. `study` has the top-level model."""
