"""The patch of NumPy's private entropy source. These tests fail if NumPy stops calling `randbits`."""

import numpy as np
import pytest

from simstudy.usercode.streams import override_global_rngs

ENTROPY = 2**100 + 12345


@pytest.mark.parametrize(
    "make_generator",
    [
        np.random.default_rng,
        lambda seed: np.random.default_rng(np.random.SeedSequence(seed)),
        lambda seed: np.random.Generator(np.random.Philox(seed)),
    ],
    ids=["default_rng", "SeedSequence", "Philox"],
)
def test_override_global_rngs_seeds_unseeded_generator(make_generator):
    with override_global_rngs(lambda bit_count: ENTROPY):
        generator = make_generator(None)
    assert generator.random() == make_generator(ENTROPY).random()


def test_override_global_rngs_seeds_legacy_generators():
    with override_global_rngs(lambda bit_count: ENTROPY):
        np.random.seed()
        draws = [np.random.random(), np.random.RandomState().random()]
    assert draws == [np.random.RandomState(np.random.MT19937(ENTROPY)).random()] * 2


def test_override_global_rngs_restores_entropy_source_after_error():
    with pytest.raises(KeyError), override_global_rngs(lambda bit_count: ENTROPY):
        raise KeyError
    assert np.random.SeedSequence().entropy != ENTROPY
