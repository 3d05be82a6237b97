import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from feal.maths import dirichlet

alphas = st.lists(st.floats(0.05, 1e4), min_size=2, max_size=12).map(lambda row: np.array([row]))
MEASURES = (dirichlet.aleatoric, dirichlet.epistemic, dirichlet.entropy, dirichlet.mutual_information)


@given(alphas)
def test_epistemic_is_scipys_differential_entropy(alpha):
    assert dirichlet.epistemic(alpha)[0] == pytest.approx(stats.dirichlet(alpha[0]).entropy(), abs=1e-8)


@pytest.mark.parametrize("alpha", [[1, 1, 1], [9, 1.5, 0.4], [200, 100]])
def test_aleatoric_is_the_mean_entropy_of_draws(alpha):
    draws = special.entr(np.random.default_rng(0).dirichlet(alpha, 200_000)).sum(axis=1)
    assert dirichlet.aleatoric(np.array([alpha]))[0] == pytest.approx(draws.mean(), abs=4 * stats.sem(draws))


@given(alphas)
def test_uncertainties_keep_their_order(alpha):
    classes = alpha.shape[1]
    assert 0 <= dirichlet.aleatoric(alpha) <= dirichlet.entropy(alpha) <= np.log(classes) + 1e-12
    assert dirichlet.epistemic(alpha) <= dirichlet.epistemic(np.ones((1, classes))) + 1e-9


@pytest.mark.parametrize("large", [999.0, 1001.0, 1e8, 1e20, float(np.finfo(np.float32).max)])
def test_epistemic_is_accurate_where_float64_would_cancel(large):
    alpha = [large, 1.0, large / 3]
    with mpmath.workdps(80):
        a = [mpmath.mpf(value) for value in alpha]
        total = sum(a)
        exact = sum(mpmath.loggamma(v) - (v - 1) * mpmath.digamma(v) for v in a)
        exact += (total - 3) * mpmath.digamma(total) - mpmath.loggamma(total)
    assert dirichlet.epistemic(np.array([alpha]))[0] == pytest.approx(float(exact), abs=1e-9)


@pytest.mark.parametrize("measure", MEASURES)
def test_any_finite_alpha_gives_a_finite_value(measure):
    largest = np.finfo(np.float64).max
    assert np.isfinite(measure(np.array([[0, 0], [0, 1], [largest, largest], [1, largest]]))).all()


@pytest.mark.parametrize("measure", MEASURES)
def test_pixels_are_scored_like_samples(measure):
    alpha = 1 + np.random.default_rng(0).exponential(3, (2, 3, 4, 5))
    flat = measure(np.moveaxis(alpha, 1, -1).reshape(-1, 3))
    np.testing.assert_allclose(measure(alpha), flat.reshape(2, 4, 5))


def test_uncertainties_match_the_reference(reference):
    case = reference["sampling"]
    global_alpha, local_alpha = (1 + np.maximum(case[f"{m}_logits"], 0) for m in ("global", "local"))
    np.testing.assert_allclose(dirichlet.aleatoric(global_alpha), case["global_aleatoric"], rtol=1e-10)
    np.testing.assert_allclose(dirichlet.aleatoric(local_alpha), case["local_aleatoric"], rtol=1e-10)
    np.testing.assert_allclose(
        dirichlet.epistemic(global_alpha), case["global_differential_entropy"], rtol=1e-10
    )
