"""Intrinsics that set LLVM vectorisation attributes on the calling function. They change no result.

They use private API of numba and llvmlite, covered by tests/density/test_compiling.py.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import intrinsic


def _make_hint(format_attribute: Callable[[str], str]) -> Any:
    """Return an intrinsic that adds `format_attribute(cpu_features)` on CPUs with AVX2, else a no-op."""

    def add_attribute(context: Any, builder: Any, *_: Any) -> Any:
        features = context.codegen().magic_tuple()[-1]
        if "+avx2" in features:
            # llvmlite's `add` rejects attributes that have a value.
            set.add(builder.function.attributes, format_attribute(features))
        return context.get_dummy_value()

    return intrinsic(lambda _: (numba.void(), add_attribute))


# On Intel CPUs with AVX-512, LLVM otherwise uses 256-bit vectors.
use_widest_vectors = _make_hint(lambda _: '"prefer-vector-width"="512"')
# On some Intel CPUs, gather instructions make a table lookup four times slower.
avoid_gathers = _make_hint(lambda features: f'"target-features"="{features},+prefer-no-gather"')
