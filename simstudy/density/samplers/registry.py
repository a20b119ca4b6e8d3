"""The samplers, by the value of the config key `sampler`, in order of preference for `sampler: auto`."""

from simstudy.density.samplers import full, local
from simstudy.density.samplers.base import Sampler
from simstudy.density.samplers.bisection.sampler import BisectionSampler

SAMPLERS: dict[str, Sampler] = {
    "bisection": BisectionSampler(),
    "local": local.LocalSampler(),
    "full": full.FullSampler(),
}
# It supports every cell.
DEFAULT_SAMPLER = "full"
