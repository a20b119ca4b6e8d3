"""The spelling of metric names, which the config needs without importing the metrics."""

# The statistics that summarise any output, as the metrics `<statistic>_<output>`.
STATISTICS = ("mean", "median")


def normalize_metric_name(name: str) -> str:
    """Convert `name` to lower case, except for the output in the name of a summary."""
    statistic, separator, output = name.partition("_")
    if statistic.lower() in STATISTICS and name.lower() != "median_bias":
        return statistic.lower() + separator + output
    return name.lower()
