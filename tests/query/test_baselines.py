"""Each baseline against its specification, written out naively."""

import collections
import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist

from feal.query import Pool, embedding, resolve, select
from feal.query.strategies import coverage, inconsistency, mixing


def normalised(values):
    return values / values.sum(axis=-1, keepdims=True)


def unit(values):
    return values / np.linalg.norm(values.astype(float), axis=-1, keepdims=True)


def top(scores, count=25):
    return np.argsort(-scores)[:count].tolist()


def each(model):
    return ["global", "local"] if model == "both" else [model]


def gradients(p, features, labels=None):
    errors = p - np.eye(p.shape[1])[p.argmax(axis=1) if labels is None else labels]
    return np.einsum("nk,nd->nkd", errors, features).reshape(len(p), -1)


def k_centre(points, anchors, budget):
    chosen = []
    for _ in range(budget):
        chosen.append(int(cdist(points, np.vstack([anchors, points[chosen]])).min(axis=1).argmax()))
    return chosen


def blobs(sizes):
    blob = np.repeat(np.arange(len(sizes)), sizes)
    return blob, 100 * np.eye(len(sizes))[blob] + np.random.default_rng(0).normal(
        size=(len(blob), len(sizes))
    )


every_model = pytest.mark.parametrize("model", ["global", "local", "both"])


def test_random_is_uniform():
    pool = Pool.from_arrays(features=np.zeros((10, 1)))
    drawn = np.concatenate([select("random", pool, 3, seed) for seed in range(500)])
    assert stats.chisquare(np.bincount(drawn, minlength=10)).pvalue > 0.01


@every_model
def test_uncertainty_scores(arrays, pool, model):
    each_p = [normalised(arrays[f"{name}_alpha"]) for name in each(model)]
    p, previous = np.mean(each_p, axis=0), normalised(arrays["previous_alpha"])
    expected = {
        "entropy": stats.entropy(p, axis=1),
        "least-confidence": 1 - p.max(axis=1),
        "margin": np.sort(p)[:, -2] - np.sort(p)[:, -1],
        "tod": sum(np.linalg.norm(q - previous, axis=1) ** 2 for q in each_p),
        "gradnorm": sum(arrays["gradient_norms"][name] for name in each(model)),
    }
    for name, scores in expected.items():
        assert select(name, pool, 25, model=model).tolist() == top(scores), name


@pytest.mark.parametrize("name", ["entropy", "margin", "least-confidence"])
def test_confident_samples_are_still_told_apart(name):
    pool = Pool.from_arrays([[1e30, 1], [1e20, 1], [1e35, 1], [1e25, 1]])
    assert select(name, pool, 4).tolist() == [1, 3, 0, 2]


def test_the_default_priority_is_one_less_the_margin():
    pool = Pool.from_arrays([[6, 3, 1], [2, 2, 2], [1, 0, 0]])
    assert resolve("feal").priority(pool) == pytest.approx([0.7, 1, 0])


def test_bald_by_dropout_and_in_closed_form_agree_on_draws_from_the_dirichlet():
    alpha = np.array([[8, 8, 8], [1, 1, 1], [90, 90, 90], [3, 3, 3], [20, 20, 20]])
    draws = np.stack([np.random.default_rng(0).dirichlet(a, 500) for a in alpha], axis=1)
    information = stats.entropy(draws.mean(axis=0), axis=1) - stats.entropy(draws, axis=2).mean(axis=0)
    sampled = Pool.from_arrays(dropout_probabilities=draws, evidential=False)
    assert top(information) == [1, 3, 0, 4, 2]
    assert select("bald", sampled, 5, passes=500).tolist() == top(information)
    assert select("bald", Pool.from_arrays(alpha), 5).tolist() == top(information)


@every_model
@pytest.mark.parametrize("shortlist", [8, 4096])
def test_coreset(arrays, pool, model, shortlist, monkeypatch):
    monkeypatch.setattr(embedding, "SHORTLIST", shortlist)
    points, anchors = (
        np.hstack([arrays[k][m] for m in each(model)]) for k in ("features", "labelled_features")
    )
    assert select("coreset", pool, 60, model=model).tolist() == k_centre(points, anchors, 60)


def test_coreset_without_labels_draws_only_its_first_sample_and_ignores_an_offset(arrays):
    points = arrays["features"]["global"] + np.float32(1e4)
    runs = [select("coreset", Pool.from_arrays(features=points), 10, seed) for seed in range(3)]
    assert len({run[0] for run in runs}) == 3
    for first, *rest in runs:
        assert rest == k_centre(points, points[[first]], 9)


@pytest.mark.parametrize("model", ["global", "both"])
def test_badge_draws_as_k_means_plus_plus_does(arrays, model):
    alphas = {name: arrays[f"{name}_alpha"][:5] for name in ("global", "local")}
    features = {name: arrays["features"][name][:5] for name in alphas}
    pool = Pool.from_arrays(*alphas.values(), features)
    points = np.hstack([gradients(normalised(alphas[name]), features[name]) for name in each(model)])
    squared, first = cdist(points, points, "sqeuclidean"), np.linalg.norm(points, axis=1).argmax()
    chances = {
        (first, a, b): normalised(squared[first])[a] * normalised(squared[[first, a]].min(axis=0))[b]
        for a, b in itertools.permutations(set(range(5)) - {first}, 2)
    }
    seen = collections.Counter(tuple(select("badge", pool, 3, seed, model=model)) for seed in range(800))
    assert set(seen) <= set(chances)
    assert stats.chisquare([seen[key] for key in chances], 800 * np.array([*chances.values()])).pvalue > 0.01


@pytest.mark.parametrize("name", ["badge", "coreset"])
def test_copies_come_after_every_distinct_point(arrays, name):
    point = np.arange(60) % 6
    pool = Pool.from_arrays(arrays["global_alpha"][point], features=arrays["features"]["global"][point])
    assert sorted(point[select(name, pool, 9)[:6]]) == list(range(6))


def test_typiclust_cycles_through_large_clusters_with_few_labels_and_leaves_small_ones_for_last():
    blob, points = blobs([50, 30, 40, 3])
    pool = Pool.from_arrays(features=points, labelled_features=points[:1])
    chosen = select("typiclust", pool, len(pool), max_clusters=4)
    assert blob[chosen[:9]].tolist() == [2, 1, 0] * 3
    assert blob[chosen[-3:]].tolist() == [3] * 3
    for turn, sample in enumerate(chosen[:45]):
        free = np.setdiff1d(np.flatnonzero(blob == blob[sample]), chosen[:turn])
        nearest = np.sort(cdist(points[free], points[free], "sqeuclidean"))[
            :, 1 : 1 + min(20, len(free) // 2)
        ]
        assert sample == free[nearest.mean(axis=1).argmin()]


@pytest.mark.parametrize("budget", [3, 5])
def test_logo_takes_the_most_uncertain_of_each_cluster_and_then_the_runners_up(arrays, budget):
    # The features are all alike, so only the local-only model's confidence can form the clusters.
    group = np.arange(300) % 3
    pool = Pool.from_arrays(
        arrays["global_alpha"],
        features=np.ones((300, 2)),
        local_only_alpha=np.array([[1, 1, 1, 1], [5, 1, 1, 1], [50, 1, 1, 1]])[group],
    )
    entropy = stats.entropy(arrays["global_alpha"], axis=1)
    places = np.array([top(np.where(group == g, entropy, -1), 2) for g in range(3)]).T
    expected = [i for place in places for i in sorted(place, key=lambda i: -entropy[i])]
    assert select("logo", pool, budget).tolist() == expected[:budget]


@pytest.mark.parametrize("power", [0, 1, 2.5])
def test_kafal(arrays, pool, power):
    a, b = (arrays[name][:, :3] * np.array([12, 5, 3]) ** power for name in ("local_alpha", "global_alpha"))
    divergence = stats.entropy(a, b, axis=1) + stats.entropy(b, a, axis=1)
    assert select("kafal", pool, 25, power=power).tolist() == top(divergence)


@pytest.mark.parametrize(("balance", "threshold"), [(None, 0.75), (0.05, 0.75), (0.9, 0.75), (0.9, 0.1)])
def test_fairfal(arrays, balance, threshold):
    labels, h, known = arrays["labels"], arrays["features"]["global"], arrays["labelled_features"]["global"]
    p = {"global": normalised(arrays["global_alpha"]), "local-only": normalised(arrays["local_only_alpha"])}
    p_known = {name: normalised(arrays["labelled_alpha"][name]) for name in p}
    oversampled = np.repeat(np.arange(20), 60 // np.bincount(labels)[labels])
    theirs, ours = (p_known[name][oversampled].mean(axis=0) for name in p)
    own_balance = theirs[:3].min() / theirs[:3].max()
    gamma, d = balance or own_balance, np.mean(abs(theirs - ours) / (theirs + ours))
    entropy = stats.entropy(p["global" if 1 - (d + gamma) / 2 > threshold else "local-only"], axis=1)
    embedder = "global" if gamma < 0.5 else "local-only"
    bucket = cdist(h, [unit(known)[labels == c].mean(axis=0) for c in range(3)], "cosine").argmin(axis=1)

    pool = Pool.from_arrays(**arrays, statistic=balance)
    chosen = select("fairfal", pool, 14, threshold=threshold)
    assert resolve("fairfal").statistic(pool) == pytest.approx(own_balance)
    for c, quota in zip(top(np.bincount(bucket)), [5, 5, 4], strict=True):
        listed = np.array(top(np.where(bucket == c, entropy, -1), 4 * quota))
        anchors = gradients(p_known[embedder], known, labels)[labels == c]
        expected = listed[k_centre(gradients(p[embedder], h)[listed], anchors, quota)]
        assert chosen[bucket[chosen] == c].tolist() == expected.tolist()


def ifal_factors(arrays, k):
    def votes(space, predictor):
        points = arrays["features"][space]
        distances = cdist(np.vstack([points, arrays["labelled_features"][space]]), points, "cosine")
        np.fill_diagonal(distances, np.inf)
        tally = np.ones((300, 4))
        for voter, ballot in enumerate([*arrays[f"{predictor}_alpha"].argmax(axis=1), *arrays["labels"]]):
            tally[np.argsort(distances[voter])[:k], ballot] += 1
        return normalised(tally)

    def w(u, v):
        return np.array([stats.wasserstein_distance(a, b) for a, b in zip(u, v, strict=True)])

    d1, d2 = (w(votes(space, "global"), votes("student", "global")) for space in ("local", "global"))
    between = (d1 + d2) * np.maximum(d1 / (d2 + 1e-5), d2 / (d1 + 1e-5))
    return between, w(votes("local", "local"), normalised(arrays["local_alpha"]))


def otsu(values):
    def within(cut):
        return sum(len(part) * part.var() for part in (values[values <= cut], values[values > cut]))

    return values > min(np.unique(values)[:-1], key=within)


def test_ifal(arrays, pool):
    between, within = ifal_factors(arrays, k=30)
    found = inconsistency.inconsistencies(pool, np.arange(300), 30)
    assert np.array(found) == pytest.approx(np.array([between, within]))
    kept = np.flatnonzero(otsu(between * within))
    points = unit(arrays["features"]["local"][kept])
    assert select("ifal", pool, 1).tolist() == [kept[cdist(points, [points.mean(axis=0)]).argmin()]]
    assert sorted(select("ifal", pool, len(kept))) == kept.tolist()
    assert select("ifal", pool, 200).tolist() == top(between * within, 200)


@pytest.mark.parametrize("seed", range(5))
def test_otsu_minimises_the_variance_within_its_parts(seed):
    values = np.random.default_rng(seed).exponential(size=80).round(1)
    assert (inconsistency.above_otsu(values) == otsu(values)).all()


def test_sampling_a_large_pool_keeps_its_clusters(monkeypatch):
    monkeypatch.setattr(embedding, "FITTED_ON", 40)
    monkeypatch.setattr(coverage, "DENSITY_SAMPLE", 10)
    blob, points = blobs([100, 120, 80])
    chosen = select("typiclust", Pool.from_arrays(features=points), 6, max_clusters=3)
    assert blob[chosen].tolist() == [1, 0, 2] * 2


def test_ifal_on_a_sample_of_the_pool_returns_indices_into_the_whole(pool, monkeypatch):
    monkeypatch.setattr(inconsistency, "CANDIDATES", 50)
    chosen = select("ifal", pool, 10)
    assert set(chosen) <= set(np.random.default_rng(0).permutation(300)[:50])


def dense_gcn(x, unlabelled, steps, rng):
    """The protocol's formulas with the whole matrix, in float64, and with Adam written out."""
    similar = x @ x.T - np.eye(len(x))
    a = similar / similar.sum(axis=0) + np.eye(len(x))
    weights = [rng.uniform(-1, 1, s) / s[-1] ** 0.5 for s in ((x.shape[1], 128), (128,), (128, 1), (1,))]
    first, second = [0] * 4, [0] * 4
    for t in range(1, steps + 1):
        w1, b1, w2, b2 = weights
        hidden = np.maximum(a @ x @ w1 + b1, 0)
        kept = (rng.random(hidden.shape, np.float32) >= 0.3) / 0.7
        s = special.expit(a @ (hidden * kept) @ w2 + b2)
        by_logit = np.vstack(
            [1.2 * s[:unlabelled] / unlabelled, (s[unlabelled:] - 1) / (len(x) - unlabelled)]
        )
        by_hidden = (a.T @ by_logit @ w2.T) * kept * (hidden > 0)
        slopes = (a @ x).T @ by_hidden, by_hidden.sum(0), (a @ (hidden * kept)).T @ by_logit, by_logit.sum(0)
        for i, slope in enumerate(slopes):
            g = slope + 5e-4 * weights[i]
            first[i], second[i] = 0.9 * first[i] + 0.1 * g, 0.999 * second[i] + 0.001 * g**2
            step = first[i] / (1 - 0.9**t) / (np.sqrt(second[i] / (1 - 0.999**t)) + 1e-8)
            weights[i] = weights[i] - 1e-3 * step
    return np.maximum(a @ x @ weights[0] + weights[1], 0)


@pytest.mark.parametrize("signed", [False, True])
def test_gcnal(arrays, signed):
    z, known = (arrays[key]["global"][:80] for key in ("features", "labelled_features"))
    z, known = (z, known) if signed else (abs(z), abs(known))
    pool = Pool.from_arrays(features=z, labelled_features=known)
    rng = np.random.default_rng(3)
    rows = rng.permutation(80)
    x = np.vstack([z[rows], known])
    hidden = dense_gcn(unit(np.c_[x.clip(0), (-x).clip(0)] if signed else x), 80, 200, rng)
    expected = rows[k_centre(hidden[:80], hidden[80:], 10)].tolist()
    assert select("gcnal", pool, 10, seed=3).tolist() == expected
    assert select("gcnal", pool, 10, seed=3, steps=1).tolist() != expected


def test_alfa_mix(arrays, pool):
    z, known, labels = arrays["features"]["global"], arrays["labelled_features"]["global"], arrays["labels"]
    anchors = [known[labels == c].mean(axis=0) if c in labels else known.mean(axis=0) for c in range(4)]

    def logits(point):
        return arrays["head_weight"] @ point + arrays["head_bias"]

    def first_step_that_changes(point):
        own = logits(point).argmax()
        g = optimize.approx_fprime(
            point, lambda at: special.logsumexp(np.delete(logits(at), own) - logits(at)[own])
        )
        for step, anchor in itertools.product(range(1, 6), anchors):
            moved = point + 0.2 * step / 8**0.5 * np.linalg.norm(anchor - point) * g / np.linalg.norm(g)
            if logits(moved).argmax() != own:
                return step
        return 6

    steps = np.array([first_step_that_changes(point) for point in z.astype(float)])
    sizes = [int(np.sum(steps <= step)) for step in range(1, 6)]
    assert 5 < sizes[0] < sizes[1] < sizes[4] < 295
    for budget, step in (sizes[0] - 1, 1), (sizes[0], 2), (sizes[4] + 5, 5):
        assert mixing.candidates(pool, budget).tolist() == np.flatnonzero(steps <= step).tolist()
    assert set(select("alfa-mix", pool, sizes[4] + 5)) > set(np.flatnonzero(steps <= 5))

    candidates = np.flatnonzero(steps == 1)
    clusters, _ = embedding.k_means(unit(z[candidates]), 3, np.random.default_rng(0))
    groups = [candidates[clusters == c] for c in range(3)]
    central = {g[cdist(unit(z[g]), [unit(z[g]).mean(axis=0)]).argmin()] for g in groups}
    assert set(select("alfa-mix", pool, 3)) == central


@pytest.mark.parametrize(
    "name", ["coreset", "typiclust", "uherding", "recommended", "class-coverage", "gcnal"]
)
def test_an_unknown_sample_covers_its_surroundings_as_a_labelled_one_does(arrays, name):
    z, known = arrays["features"]["global"], arrays["labelled_features"]["global"]

    def chosen(labelled, unknown=None):
        pool = Pool.from_arrays(arrays["global_alpha"], features=z, labelled_features=labelled)
        pool.unknown = unknown
        return select(name, pool, 8, **({"steps": 2} if name == "gcnal" else {})).tolist()

    assert chosen(known[:2], Pool.from_arrays(features=known[2:])) == chosen(known) != chosen(known[:2])
