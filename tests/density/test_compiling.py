"""The compilation decorators, and the private API of numba and llvmlite that they use."""

import llvmlite.binding
import numba
import numpy as np
import pytest

from simstudy.density.compiled import hints, jit


@pytest.fixture(autouse=True)
def disable_cache(monkeypatch):
    monkeypatch.setattr(jit, "get_cache_directory", lambda: None)


def add_one(value):
    return value + 1


def test_jit_inline_keeps_strict_arithmetic_under_fastmath_caller():
    helper = jit.jit_inline(lambda large, small: (large + small) - large)
    caller = jit.jit_fastmath(lambda large, small: helper(large, small))
    assert caller(1e17, 1.0) == 0
    assert helper(1e17, 1.0) == 0


def test_jit_strict_writes_and_reads_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "get_cache_directory", lambda: str(tmp_path))
    assert jit.jit_strict(add_one)(1) == 2
    # `get_cache_directory` relies on this layout to remove empty files.
    assert {path.suffix for path in tmp_path.glob("*/*")} == {".nbi", ".nbc"}
    reloaded = jit.jit_strict(add_one)
    assert reloaded(1) == 2
    assert reloaded.stats.cache_hits.total() == 1


def test_jit_strict_restores_numba_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    jit.jit_strict(add_one)
    assert str(tmp_path) == numba.config.CACHE_DIR


@pytest.mark.parametrize(
    ("decorator", "has_refcounts"),
    [(jit.jit_strict, True), (jit.jit_without_refcounts, False), (jit.jit_inline, False)],
)
def test_decorator_controls_numba_runtime(decorator, has_refcounts):
    function = decorator(lambda values: values[0])
    assert function(np.ones(1)) == 1
    assert function.overloads[function.signatures[0]].target_context.enable_nrt == has_refcounts


@pytest.mark.parametrize(
    ("hint", "attribute"),
    [(hints.use_widest_vectors, '"prefer-vector-width"="512"'), (hints.avoid_gathers, "+prefer-no-gather")],
    ids=["use_widest_vectors", "avoid_gathers"],
)
def test_hint_sets_llvm_attribute_only_with_avx2(hint, attribute):
    function = jit.jit_strict(lambda: hint())
    function()
    has_avx2 = llvmlite.binding.get_host_cpu_features().get("avx2", False)
    assert (attribute in function.inspect_llvm(())) == has_avx2
