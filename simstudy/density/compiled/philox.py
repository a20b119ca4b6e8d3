"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the addressing of random bits.

An address is (key, replicate, observation, stream, attempt). The key's three 32-bit words are Philox's key
and the last word of its counter. The other words of the counter are

    0   the low 32 bits of observation // 2
    1   its next 8 bits, then 8 bits of stream, then 16 bits of attempt
    2   the replicate

and each of the two observations takes 64 bits of the result. Every stored result depends on this layout.
"""

import numpy as np
from numpy import uint64

from simstudy.density.compiled.hints import use_widest_vectors
from simstudy.density.compiled.jit import jit_inline, jit_strict, jit_without_refcounts

Key = tuple[int, int, int]
# Each word is the low half of a uint64, which suits vector multiplies. The high halves are ignored.
Words = tuple[uint64, uint64, uint64, uint64]
LOW_MASK = uint64(0xFFFFFFFF)
WORD_BITS = uint64(32)


def split_key(digest: str) -> Key:
    """Return the first three 32-bit words of a hexadecimal `digest`."""
    return int(digest[:8], 16), int(digest[8:16], 16), int(digest[16:24], 16)


@jit_inline
def _apply_round(c: Words, k0: uint64, k1: uint64) -> Words:
    first = (c[0] & LOW_MASK) * uint64(0xD2511F53)
    second = (c[2] & LOW_MASK) * uint64(0xCD9E8D57)
    return (second >> WORD_BITS) ^ (c[1] ^ k0), second, (first >> WORD_BITS) ^ (c[3] ^ k1), first


@jit_inline
def _apply_five_rounds(a: Words, b: Words, k0: uint64, k1: uint64) -> tuple[Words, Words, uint64, uint64]:
    """LLVM unrolls at most five rounds, and vectorises the caller only if they are unrolled."""
    for _ in range(5):
        a, b = _apply_round(a, k0, k1), _apply_round(b, k0, k1)
        k0, k1 = k0 + uint64(0x9E3779B9), k1 + uint64(0xBB67AE85)
    return a, b, k0, k1


@jit_inline
def compute_philox_pair(a: Words, b: Words, k0: uint64, k1: uint64) -> Words:
    """Return the outputs for two counters as four 64-bit words. Interleaving hides multiply latency."""
    a, b, k0, k1 = _apply_five_rounds(a, b, k0, k1)
    a, b, k0, k1 = _apply_five_rounds(a, b, k0, k1)
    return (
        (a[0] << WORD_BITS) | (a[1] & LOW_MASK),
        (a[2] << WORD_BITS) | (a[3] & LOW_MASK),
        (b[0] << WORD_BITS) | (b[1] & LOW_MASK),
        (b[2] << WORD_BITS) | (b[3] & LOW_MASK),
    )


@jit_inline
def generate_pair_bits(
    key: Key, replicate: int, index_a: int, index_b: int, stream: int, attempt: int
) -> Words:
    tag = (stream << 8) | (attempt << 16)
    return compute_philox_pair(
        (uint64(index_a), uint64((index_a >> 32) | tag), uint64(replicate), uint64(key[2])),
        (uint64(index_b), uint64((index_b >> 32) | tag), uint64(replicate), uint64(key[2])),
        uint64(key[0]),
        uint64(key[1]),
    )


@jit_inline
def _generate_observation_bits(
    key: Key, replicate: int, index_a: int, index_b: int, stream: int, attempt: int
) -> tuple[uint64, uint64]:
    bits = generate_pair_bits(key, replicate, index_a >> 1, index_b >> 1, stream, attempt)
    return bits[1] if index_a & 1 else bits[0], bits[3] if index_b & 1 else bits[2]


@jit_strict
def generate_bits(key: Key, replicate: int, observation: int, stream: int, attempt: int) -> uint64:
    """Return the 64 random bits at one address."""
    return _generate_observation_bits(key, replicate, observation, observation, stream, attempt)[0]


@jit_without_refcounts
def fill_bits(key: Key, replicate: int, first: int, count: int, stream: int, bits: np.ndarray) -> None:
    """Fill `bits` for attempt 0 of `count` observations from an even `first`, padded to a multiple of 16."""
    use_widest_vectors()
    for i in range((count + 15) // 16 * 4):
        pair = (first >> 1) + 2 * i
        words = generate_pair_bits(key, replicate, pair, pair + 1, stream, 0)
        bits[4 * i], bits[4 * i + 1], bits[4 * i + 2], bits[4 * i + 3] = words


@jit_without_refcounts
def gather_bits(
    key: Key, replicate: int, first: int, offsets: np.ndarray, count: int, stream: int, bits: np.ndarray
) -> None:
    """Fill `bits` for attempt 0 of observations `first + offsets[:count]`, padded to a multiple of 8."""
    use_widest_vectors()
    for i in range((count + 7) // 8 * 4):
        index_a, index_b = first + offsets[2 * i], first + offsets[2 * i + 1]
        bits[2 * i], bits[2 * i + 1] = _generate_observation_bits(key, replicate, index_a, index_b, stream, 0)
