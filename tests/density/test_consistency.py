"""A density's pdf, logpdf and hessian are tested against its sampler before any replicate runs."""

import numpy as np
import pytest
from scipy import stats

from simstudy.density.distributions import scipy_density
from simstudy.density.distributions.consistency import compare_pdf_with_sampler
from simstudy.density.distributions.proposal import fit_proposal
from simstudy.engine.errors import ConfigError
from simstudy.engine.hashing import make_generator
from tests.density.support import compute_bias_score, compute_z_score, create_study, simulate_single_cell

CODE = """
import numpy as np

class Normal:
    def __init__(self, p):
        self.p = p

    def sample(self, rng, n):
        return rng.standard_normal((n, self.p))

    def pdf(self, x):
        return np.exp(-(x**2).sum(axis=1) / 2) / (2 * np.pi) ** (self.p / 2)

class Unnormalised(Normal):
    def pdf(self, x):
        return np.exp(-(x**2).sum(axis=1) / 2)

class VarianceAsDeviation(Normal):
    def sample(self, rng, n):
        return rng.normal(0, 2, (n, self.p))

    def pdf(self, x):
        return super().pdf(x / 2**0.5) / 2 ** (self.p / 2)

class WrongLogpdf(Normal):
    def logpdf(self, x):
        return np.log(self.pdf(x)) + 0.01

class BatchNormalised(Normal):
    def pdf(self, x):
        return super().pdf(x) / super().pdf(x).sum()

class WithHessian(Normal):
    def hessian(self, x):
        return self.pdf(x)[:, None, None] * (x[:, :, None] * x[:, None, :] - np.eye(self.p))

class LogHessian(Normal):
    def hessian(self, x):
        return np.tile(-np.eye(self.p), (len(x), 1, 1))

class OneWrongEntry(WithHessian):
    def hessian(self, x):
        hessian = super().hessian(x)
        hessian[:, 0, -1] *= -1
        return hessian

class Autoregressive(Normal):
    def sample(self, rng, n):
        x = super().sample(rng, n)
        for index in range(1, n):
            x[index] = 0.99 * x[index - 1] + (1 - 0.99**2) ** 0.5 * x[index]
        return x

class Laplace(Normal):
    def sample(self, rng, n):
        return rng.laplace(size=(n, self.p))

    def pdf(self, x):
        return np.exp(-np.abs(x).sum(axis=1)) / 2**self.p

    def hessian(self, x):
        return self.pdf(x)[:, None, None] * np.sign(x[:, :, None] * x[:, None, :])

class MissingSupport(Normal):
    def sample(self, rng, n):
        return rng.exponential(size=(n, self.p))

    def pdf(self, x):
        return np.exp(-x.sum(axis=1))

class RaisesOutsideSupport(MissingSupport):
    def pdf(self, x):
        if (x < 0).any():
            raise ValueError("x must not be negative")
        return super().pdf(x)
"""


@pytest.fixture(autouse=True)
def write_user_code(tmp_path, monkeypatch):
    (tmp_path / "densities.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)


def build_study(density, p):
    return create_study(dimensions=p, sample_sizes=100, densities={"f": density}, points={"z": 1})


@pytest.mark.parametrize(
    ("name", "p", "message"),
    [
        ("Unnormalised", 1, r"not the density of its sampler at p = 1: .* typically 2\.\d+ times"),
        ("Unnormalised", 64, "not the density of its sampler"),
        ("VarianceAsDeviation", 1, "not the density of its sampler"),
        ("VarianceAsDeviation", 64, "not the density of its sampler"),
        ("MissingSupport", 1, "0 outside the support"),
        ("WrongLogpdf", 2, r"exp\(logpdf\)"),
        ("BatchNormalised", 2, "a call with other points"),
        ("LogHessian", 1, "not the Hessian of its pdf"),
        ("OneWrongEntry", 64, "not the Hessian of its pdf"),
    ],
)
def test_inconsistent_density_raises_config_error(name, p, message):
    with pytest.raises(ConfigError, match=f"densities.f.*{message}"):
        build_study(f"densities.py:{name}", p)


@pytest.mark.parametrize(
    ("name", "p"),
    [
        ("WithHessian", 1),
        ("WithHessian", 64),
        ("Laplace", 3),
        ("Autoregressive", 1),
        ("RaisesOutsideSupport", 2),
    ],
)
def test_consistent_density_is_accepted(name, p):
    assert build_study(f"densities.py:{name}", p).build_design(None).axes["density"].labels == ["f"]


@pytest.mark.parametrize(
    "distribution",
    [stats.cauchy(), stats.pareto(0.05), stats.uniform(1e6, 1e-3), stats.beta(0.02, 0.02), stats.dweibull(8)],
    ids=["cauchy", "extreme tail", "narrow support", "poles", "bimodal"],
)
@pytest.mark.parametrize(("factor", "is_rejected"), [(1, False), (2, True), (0.5, True)])
def test_compare_pdf_with_sampler_detects_normalisation(distribution, factor, is_rejected):
    result = compare_pdf_with_sampler(
        lambda key, replicate, n: distribution.rvs((2, n), random_state=make_generator(key, replicate)),
        lambda x: distribution.logpdf(x).sum(axis=1) + np.log(factor),
        p=2,
    )
    assert result.is_rejected == is_rejected


def test_fit_proposal_gives_normalised_density_of_its_draws():
    rng = np.random.default_rng(1)
    sample = rng.normal(size=(3000, 3)) + 6 * rng.integers(2, size=(3000, 1))
    proposal = fit_proposal(sample, rng)
    draws = proposal.draw_sample(rng, 100_000)
    in_box = (np.abs(draws) < 1).all(axis=1)
    assert abs(compute_z_score(in_box / np.exp(proposal.compute_log_density(draws)), 8)) < 5


@pytest.mark.parametrize(
    "entry",
    [
        {"name": "vonmises", "kappa": 1},
        {"name": "vonmises_line", "kappa": 1},
        {"name": "wrapcauchy", "c": 0.3},
    ],
)
def test_circular_scipy_distribution_follows_loc(entry):
    estimators = {"e": {"kind": "kernel", "bandwidth": 0.4}}
    z = 4 + np.pi * (entry["name"] == "wrapcauchy")
    densities = {"f": {"family": "scipy", "loc": 4, **entry}}
    cell = simulate_single_cell(
        400, dimensions=2, sample_sizes=2000, densities=densities, points={"z": z}, estimators=estimators
    )
    assert abs(compute_bias_score(cell, cell["bias_clt"])) < 5


def test_vonmises_density_is_zero_outside_its_period():
    densities = {"f": {"family": "scipy", "name": "vonmises", "kappa": 1}}
    assert (
        simulate_single_cell(dimensions=1, sample_sizes=100, densities=densities, points={"z": 6})["truth"]
        == 0
    )


def test_inconsistent_scipy_distribution_raises_config_error(monkeypatch):
    monkeypatch.setattr(scipy_density, "CIRCULAR_DISTRIBUTIONS", {})
    with pytest.raises(ConfigError, match="pdf and rvs for vonmises disagree"):
        build_study({"family": "scipy", "name": "vonmises", "kappa": 2, "loc": 3}, 2)
