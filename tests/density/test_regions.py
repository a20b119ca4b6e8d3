import math

import numpy as np
import pytest
from scipy import stats

from simstudy.density import estimate
from simstudy.density.regions import Region, compute_losses
from simstudy.engine.hashing import compute_digest
from tests.density.support import compute_z_score, simulate_cells, simulate_single_cell

WEIGHTS, MEANS, VARIANCES = np.array([0.6, 0.4]), np.array([-0.5, 1.0]), np.array([1.0, 0.25])
MIXTURE = {"f": {"family": "normal_mixture", "weights": WEIGHTS, "means": MEANS, "covariances": VARIANCES}}


def compute_closed_form_mise(n, p, bandwidth):
    """Marron and Wand's (1992) formula for a Gaussian kernel on a normal mixture, over all space."""

    def compute_overlap(extra):
        variances = np.add.outer(VARIANCES, VARIANCES) + extra * bandwidth**2
        return (
            WEIGHTS @ stats.norm.pdf(np.subtract.outer(MEANS, MEANS), scale=np.sqrt(variances)) ** p @ WEIGHTS
        )

    return (
        (4 * math.pi * bandwidth**2) ** (-p / 2) / n
        + (1 - 1 / n) * compute_overlap(2)
        - 2 * compute_overlap(1)
        + compute_overlap(0)
    )


@pytest.mark.parametrize(("p", "replicates"), [(1, 2000), (2, 500), (3, 150)])
def test_mise_matches_closed_form(p, replicates):
    estimators = {"e": {"kind": "kernel", "kernel": "gaussian", "bandwidth": 0.4}}
    cell = simulate_single_cell(
        replicates,
        dimensions=p,
        sample_sizes=100,
        densities=MIXTURE,
        regions={"r": {"box": [-5, 4]}},
        estimators=estimators,
    )
    expected = compute_closed_form_mise(100, p, 0.4)
    assert cell["mise_exact"] == pytest.approx(expected, rel=1e-3 if p < 3 else 2e-2)
    assert abs(compute_z_score(cell["ise"], expected)) < 5
    assert abs(compute_z_score(cell["ise"], expected * 1.25)) > 5


@pytest.mark.parametrize(("p", "n"), [(1, 2000), (2, 2000), (3, 500)])
@pytest.mark.parametrize("kind", ["knn", "kernel", "double"])
def test_integration_error_is_below_monte_carlo_error(kind, p, n):
    cell = simulate_single_cell(
        40,
        dimensions=p,
        sample_sizes=n,
        densities=MIXTURE,
        regions={"r": {"box": [-2, 2]}},
        estimators={"e": kind},
    )
    plan, density = cell.plan, cell.plan.sample.density
    sample, shifted_losses = density.draw_sample(plan.sample.key, 0, n).T, []
    for shift in range(20):
        nodes = plan.region.draw_nodes(plan.node_count, compute_digest("other"), shift)
        smoothing = {"bandwidth": cell["bandwidth"]} if kind == "kernel" else {"k": cell["k"]}
        shifted_losses.append(
            compute_losses(
                estimate(sample, nodes, kind, **smoothing),
                np.exp(density.evaluate_log_density(nodes)),
                plan.region.volume,
            )
        )
    for name in shifted_losses[0]:
        assert np.std([losses[name] for losses in shifted_losses]) < cell[name].std() / 2


def test_risks_approach_asymptotic_values():
    cell = simulate_single_cell(
        200, dimensions=1, sample_sizes=20_000, regions={"r": {"box": [-2, 2]}}, estimators={"e": "kernel"}
    )
    for loss, risk in [("ise", "mise_clt"), ("iae", "miae_clt"), ("hellinger_loss", "hellinger_clt")]:
        # The variance's next term is −f²/n, which is 8% of the MISE here.
        assert cell[loss].mean() == pytest.approx(cell[risk], rel=0.2)
    assert cell["hellinger_bound"] < cell["hellinger_clt"]


@pytest.mark.parametrize("kind", ["knn", "kernel", "double"])
def test_small_region_theory_matches_point_theory(kind):
    side, estimators = 1e-3, {"e": {"kind": kind, "norm": "optimal"}}
    regions = {"r": {"box": [0.3 - side / 2, 0.3 + side / 2]}}
    cells = simulate_cells(
        dimensions=2, sample_sizes=1e7, points={"z": 0.3}, regions=regions, estimators=estimators
    )
    point, region = cells["z"], cells["r"]
    assert region["a_optimal"] == pytest.approx(point["a_optimal"], rel=1e-5)
    assert region["mise_clt"] / side**2 == pytest.approx(point["mse_clt"], rel=1e-5, abs=0)
    for name in ("hellinger_clt", "hellinger_bound"):
        assert region[name] / side**2 == pytest.approx(point["mse_clt"] / point["truth"] / 4, rel=1e-5, abs=0)


def test_action_of_normal_density_matches_quadrature():
    cell = simulate_single_cell(dimensions=1, sample_sizes=1000, regions={"r": {"box": [-0.9, 0.9]}})
    z = np.linspace(-0.9, 0.9, 100_001)
    delta = 2 * (z**2 - 1) * stats.norm.pdf(z) / 3
    assert cell["action"] == pytest.approx(np.trapezoid(np.abs(delta / np.sqrt(stats.norm.pdf(z))) ** 0.4, z))


def test_hellinger_loss_is_invariant_under_reparametrisation():
    data = np.random.default_rng(3).standard_normal(500)

    def integrate_losses(region, to_z, slope):
        nodes = region.draw_nodes(1 << 14, compute_digest(1), 0)[:, 0]
        estimates, f = estimate(data, to_z(nodes), bandwidth=0.6), stats.norm.pdf(to_z(nodes))
        return compute_losses(estimates * slope(nodes), f * slope(nodes), region.volume)

    original = integrate_losses(Region(np.array([-2.0]), np.array([2.0])), lambda z: z, np.ones_like)
    relabelled = integrate_losses(Region(np.exp([-2.0]), np.exp([2.0])), np.log, np.reciprocal)
    assert relabelled["hellinger_loss"] == pytest.approx(original["hellinger_loss"], rel=1e-4)
    assert relabelled["ise"] != pytest.approx(original["ise"], rel=0.05)


@pytest.mark.parametrize(
    ("density", "p", "box"),
    [
        ("uniform", 2, [0, 1]),
        ("newtonian", 3, [-0.3, 0.3]),
        ({"family": "scipy", "name": "laplace"}, 1, [-1, 1.3]),
    ],
)
def test_region_with_nonsmooth_density_has_no_clt_values(density, p, box):
    estimators = {"e": {"kind": "kernel", "bandwidth": 0.2}}
    cell = simulate_single_cell(
        2,
        dimensions=p,
        sample_sizes=100,
        densities={"f": density},
        regions={"r": {"box": box}},
        estimators=estimators,
    )
    assert "mise_clt" not in cell.attributes and "no CLT values" in cell.note
    assert (cell["iae"] > 0).all()
