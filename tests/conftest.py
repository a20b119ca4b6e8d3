"""Settings that every test shares."""

import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# No test may look for credentials on a metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
