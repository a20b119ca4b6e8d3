"""The counter-based generator and the variates derived from it."""

import math

import numpy as np
import pytest
from scipy import stats

from simstudy.density.compiled import variates
from simstudy.density.compiled.hazards import draw_hazards
from simstudy.density.compiled.philox import compute_philox_pair, fill_bits, gather_bits, generate_bits
from simstudy.density.distributions.normal_mixture import make_normal_mixture
from simstudy.density.distributions.student_t import StudentT
from simstudy.engine.hashing import compute_digest

KEY = (11, 22, 33)
# The known answers for Philox4x32-10 that its authors publish with Random123: counter, key, output.
KNOWN_ANSWERS = [
    ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
]


def parse_words(text):
    return tuple(np.uint64(int(word, 16)) for word in text.split())


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN_ANSWERS)
def test_philox_matches_published_vectors(counter, key, expected):
    packed = compute_philox_pair(parse_words(counter), parse_words(counter), *parse_words(key))
    assert "".join(f"{half:016x}" for half in packed) == expected.replace(" ", "") * 2


def test_fill_and_gather_bits_match_generate_bits():
    first, bits, gathered = 2**34, np.empty(64, np.uint64), np.empty(8, np.uint64)
    fill_bits(KEY, 5, first, 64, 3, bits)
    offsets = np.array([0, 1, 7, 8, 30, 31, 62, 63], np.uint32)
    gather_bits(KEY, 5, first, offsets, 8, 3, gathered)
    assert bits.tolist() == [generate_bits(KEY, 5, first + index, 3, 0) for index in range(64)]
    assert gathered.tolist() == bits[offsets].tolist()


def test_generate_bits_depends_on_every_part_of_address():
    first = 2**34
    neighbours = [(KEY, 5, 0, 3, 0), (KEY, 6, first, 3, 0), (KEY, 5, first, 4, 0), (KEY, 5, first, 3, 1)]
    neighbours += [(key, 5, first, 3, 0) for key in [(12, 22, 33), (11, 23, 33), (11, 22, 34)]]
    assert (
        len({generate_bits(KEY, 5, first, 3, 0), *(generate_bits(*address) for address in neighbours)}) == 8
    )


@pytest.mark.parametrize(
    ("edges", "heights"),
    [
        (variates.NORMAL_EDGES, variates.NORMAL_HEIGHTS),
        (variates.EXPONENTIAL_EDGES, variates.EXPONENTIAL_HEIGHTS),
    ],
)
def test_ziggurat_layers_have_equal_areas(edges, heights):
    np.testing.assert_allclose(edges[1:-1] * np.diff(heights[1:]), edges[0] * heights[1], rtol=1e-9)


def compute_max_bin_z_score(values, distribution):
    """Return the largest z-score of the counts in 400 central bins and in tail bins down to 1e-6."""
    tails = 10.0 ** np.arange(-6, -2.9, 0.25)
    probabilities = np.concatenate([tails, np.arange(1, 400) / 400, 1 - tails[::-1]])
    counts = np.diff(
        np.searchsorted(np.sort(values), distribution.ppf(probabilities)), prepend=0, append=len(values)
    )
    expected = len(values) * np.diff(probabilities, prepend=0, append=1)
    return np.abs((counts - expected) / np.sqrt(expected)).max()


def test_normal_variates_match_distribution_in_far_tails():
    values = make_normal_mixture([1], [[0]], [[[1]]]).draw_sample(compute_digest("normals"), 0, 30_000_000)[0]
    assert compute_max_bin_z_score(values, stats.norm) < 5
    assert abs(np.mean(values[1:] * values[:-1])) < 5 / math.sqrt(len(values))
    assert (
        compute_max_bin_z_score(np.clip(values, -variates.NORMAL_TAIL, variates.NORMAL_TAIL), stats.norm) > 5
    )


def test_exponential_variates_match_distribution_in_far_tail():
    n, hazards = 1e15, np.empty((3000, 10_000))
    draw_hazards(KEY, np.arange(len(hazards)), n, hazards)
    values = (np.diff(hazards, prepend=0) * (n - np.arange(10_000))).ravel()
    assert compute_max_bin_z_score(values, stats.expon) < 5
    assert compute_max_bin_z_score(np.minimum(values, variates.EXPONENTIAL_TAIL), stats.expon) > 5


@pytest.mark.parametrize("df", [1, 2.5, 30])
def test_student_t_variates_match_distribution(df):
    values = StudentT(df, np.zeros(1), np.eye(1)).draw_sample(compute_digest("t", df), 0, 8_000_000)[0]
    assert compute_max_bin_z_score(values, stats.t(df)) < 5
    assert compute_max_bin_z_score(values, stats.t(df * 1.25)) > 5
