import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import digamma
from sklearn.metrics.pairwise import cosine_similarity

from feal.methods.feal.sampling import calibrated_uncertainty
from feal.query import Pool, select


def expected_entropy(alpha):
    return np.array([a / a.sum() @ (digamma(a.sum() + 1) - digamma(a + 1)) for a in alpha])


def relaxed_by_brute_force(order, features, budget, similarity, neighbours, rule):
    similar = cosine_similarity(features.astype(float))
    np.fill_diagonal(similar, -np.inf)
    chosen = []
    for candidate in order:
        near = [i for i in np.argsort(-similar[candidate]) if similar[candidate, i] >= similarity]
        if len(near) < neighbours or not set(chosen) & set(near[:neighbours] if rule == "nearest" else near):
            chosen.append(candidate)
    return [*chosen, *(i for i in order if i not in chosen)][:budget]


@pytest.mark.parametrize("rule", ["nearest", "all"])
def test_matches_the_authors_code(reference, rule):
    case = reference["sampling"]
    alphas = [1 + np.maximum(case[f"{model}_logits"], 0) for model in ("global", "local")]
    pool = Pool.from_arrays(*alphas, case["local_features"])
    options = {key: case[key] for key in ("budget", "similarity", "neighbours")}
    assert calibrated_uncertainty(pool) == pytest.approx(case["calibrated_uncertainty"], abs=1e-7)
    assert select("feal", pool, rule=rule, **options).tolist() == case[f"selected_{rule}"]


@given(
    seed=st.integers(0, 1000),
    size=st.sampled_from([2, 6, 40, 300, 600]),
    share=st.sampled_from([0.1, 0.5, 1.0]),
    similarity=st.sampled_from([-1.0, 0.5, 0.85, 0.97]),
    neighbours=st.sampled_from([1, 5, 30, 280]),
    rule=st.sampled_from(["nearest", "all"]),
)
def test_relaxation_equals_brute_force(seed, size, share, similarity, neighbours, rule):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(5, 6))[rng.integers(5, size=size)] + 0.4 * rng.normal(size=(size, 6))
    pool = Pool.from_arrays(*(1 + rng.exponential(3, (2, size, 3))), features)
    order, budget = np.argsort(-calibrated_uncertainty(pool)), max(1, int(share * size))
    options = {"similarity": similarity, "neighbours": neighbours, "rule": rule}
    expected = relaxed_by_brute_force(order, features, budget, **options)
    assert select("feal", pool, budget, **options).tolist() == expected


@pytest.mark.parametrize("rule", ["nearest", "all"])
@pytest.mark.parametrize("similarity", [0.85, 1])
def test_copies_of_a_chosen_sample_wait_for_every_other_point(rule, similarity):
    rng = np.random.default_rng(1)
    point = np.arange(900) % 9
    pool = Pool.from_arrays(*(1 + rng.random((2, 900, 3))), rng.normal(size=(9, 64))[point])
    assert sorted(point[select("feal", pool, 9, rule=rule, similarity=similarity)]) == list(range(9))


@pytest.mark.parametrize(
    ("off", "formula"),
    [
        ([], lambda e, g, own: e * (g + own)),
        (["epistemic"], lambda e, g, own: g + own),
        (["global_aleatoric"], lambda e, g, own: e * own),
        (["local_aleatoric"], lambda e, g, own: e * g),
        (["global_aleatoric", "local_aleatoric"], lambda e, g, own: e),
    ],
)
def test_ablations(arrays, pool, off, formula):
    e = np.array([stats.dirichlet(alpha).entropy() for alpha in arrays["global_alpha"]])
    terms = [expected_entropy(arrays[name]) for name in ("global_alpha", "local_alpha")]
    expected = np.argsort(-formula((e - e.min()) / np.ptp(e), *terms))[:40]
    assert select("feal", pool, 40, relaxation=False, **dict.fromkeys(off, False)).tolist() == list(expected)


def test_an_ablation_needs_only_what_it_uses(arrays, pool):
    options = {"relaxation": False, "local_aleatoric": False}
    alone = Pool.from_arrays(arrays["global_alpha"])
    assert select("feal", alone, 9, **options).tolist() == select("feal", pool, 9, **options).tolist()


def test_a_constant_epistemic_uncertainty_leaves_the_aleatoric_order(arrays):
    shuffles = np.random.default_rng(0).permuted(np.tile([1.1, 2.3, 7.7, 3.9], (300, 1)), axis=1)
    pool = Pool.from_arrays(shuffles, arrays["local_alpha"])
    expected = np.argsort(-expected_entropy(arrays["local_alpha"]))[:20]
    assert select("feal", pool, 20, relaxation=False).tolist() == list(expected)


def test_softmax_is_refused_unless_the_epistemic_term_is_off():
    p = np.random.default_rng(0).dirichlet(np.ones(3), (2, 50))
    pool = Pool.from_arrays(*p, evidential=False)
    with pytest.raises(ValueError, match="needs an evidential head"):
        select("feal", pool, 5)
    expected = np.argsort(-stats.entropy(p, axis=2).sum(axis=0))[:5]
    assert select("feal", pool, 5, epistemic=False, relaxation=False).tolist() == list(expected)
