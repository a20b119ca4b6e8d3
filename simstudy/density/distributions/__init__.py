"""The distributions that a study samples, one per module. `config.densities.FAMILIES` registers them."""
