"""Random numbers for user code: its `rng` argument, and the global and module-level generators."""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import get_ident
from typing import Any

import numpy as np
from numpy.random import bit_generator

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
# The generators behind `np.random.normal` and `scipy.stats`, and behind `random.gauss`.
GLOBAL_GENERATORS: tuple[Any, ...] = (np.random.normal.__self__, random.random.__self__)  # type: ignore[attr-defined]


class ReplicateSeedSequence(bit_generator.ISpawnableSeedSequence):
    """Derives seeds from a key and the current replicate."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.replicate = 0
        self.entropy_call_count = 0

    def derive_seed(self, purpose: object) -> int:
        """Return a 128-bit seed for the key, the replicate and `purpose`."""
        text = f"{self.key} {self.replicate} {purpose}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16], "little")

    def generate_entropy(self, bit_count: int = 128) -> int:
        """Return a new seed on every call, as a deterministic replacement for `secrets.randbits`."""
        self.entropy_call_count += 1
        return self.derive_seed(f"entropy {self.entropy_call_count}")

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.resize(np.frombuffer(int(self.key, 16).to_bytes(16, "little"), dtype), n_words)

    def spawn(self, n_children: int) -> list[Any]:
        return [np.random.SeedSequence(self.generate_entropy()) for _ in range(n_children)]


class ReplicateStream:
    """One generator, which `reset_to_replicate` cheaply makes equal to `make_generator(key, replicate)`."""

    def __init__(self, key: str) -> None:
        self.seed_sequence = ReplicateSeedSequence(key)
        self._bit_generator: Any = np.random.Philox(self.seed_sequence)  # type: ignore[arg-type]
        self.rng = np.random.Generator(self._bit_generator)
        self._counter = [0, 0, 0, 0]
        words = self._bit_generator.state["state"]["key"].tolist()
        self._initial_state: Any = {**self._bit_generator.state, "buffer": [0, 0, 0, 0]}
        self._initial_state["state"] = {"counter": self._counter, "key": words}

    def reset_to_replicate(self, replicate: int) -> None:
        self._counter[3] = replicate
        self._bit_generator.state = self._initial_state

    @property
    def was_used(self) -> bool:
        """Whether `rng` has been drawn from since the last reset."""
        return bool(self._bit_generator.state["state"]["counter"][0])


class BlockStream(ReplicateStream):
    """For calls that draw many numbers: SFC64, with a hash as its state, is faster than Philox."""

    def __init__(self, key: str) -> None:
        self.seed_sequence = ReplicateSeedSequence(key)
        self._bit_generator = np.random.SFC64(self.seed_sequence)  # type: ignore[arg-type]
        self.rng = np.random.Generator(self._bit_generator)
        self._initial_state = self._bit_generator.state

    def reset_to_replicate(self, replicate: int) -> None:
        words = hashlib.sha256(f"{self.seed_sequence.key} block {replicate}".encode()).digest()
        self._initial_state["state"]["state"] = np.frombuffer(words, "<u8")
        self._bit_generator.state = self._initial_state

    @property
    def was_used(self) -> bool:
        return bool(_to_comparable(self._bit_generator.state) != _to_comparable(self._initial_state))


def reseed_generator(generator: Any, seed: int) -> None:
    """Seed any of the `GENERATOR_TYPES` in place."""
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):
        generator.seed(np.frombuffer(seed.to_bytes(16, "little"), "<u4"))
    else:
        target = getattr(generator, "bit_generator", generator)
        target.state = type(target)(seed).state


def get_generator_state(generator: Any) -> Any:
    """Return a generator's state as a value that supports `==`."""
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return _to_comparable(generator.get_state(legacy=False))
    return _to_comparable(getattr(generator, "bit_generator", generator).state)


def _to_comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return [_to_comparable(value) for value in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


_overriding_thread_ids: list[int] = []
_fallback_generator = random.Random()


def _dispatch_by_thread(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call `random.<name>`, on a fallback generator if another thread has overridden the global one."""
    uses_global = _overriding_thread_ids[-1:] in ([], [get_ident()])
    return getattr(GLOBAL_GENERATORS[1] if uses_global else _fallback_generator, name)(*arguments, **keywords)


@contextmanager
def override_global_rngs(generate_entropy: Callable[[int], int]) -> Iterator[None]:
    """Seed unseeded NumPy generators from `generate_entropy`, and restore the global generators on exit.

    NumPy has no hook for its entropy source, so this patches the private `bit_generator.randbits`.
    """
    with ExitStack() as stack:
        _overriding_thread_ids.append(get_ident())
        stack.callback(_overriding_thread_ids.pop)
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        stack.callback(random.setstate, random.getstate())
        # A worker's own thread calls these as it sends messages, which would consume a replicate's draws.
        patches = [
            (random, name, partial(_dispatch_by_thread, name)) for name in ("sample", "choice", "uniform")
        ]
        for module, name, replacement in [*patches, (bit_generator, "randbits", generate_entropy)]:
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, replacement)
        yield


@contextmanager
def seed_global_rngs(key: str) -> Iterator[None]:
    """Like `override_global_rngs`, with all seeds derived from `key`."""
    seed_sequence = ReplicateSeedSequence(key)
    with override_global_rngs(seed_sequence.generate_entropy):
        for index, generator in enumerate(GLOBAL_GENERATORS):
            reseed_generator(generator, seed_sequence.derive_seed(index))
        yield
