import csv
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve

from feal import Experiment, engines, progress, report
from feal.metrics import classification
from feal.report import diagnostics, results, samples
from feal.report.statistics import Estimate
from feal.report.table import TEXT, Heading, Table
from feal.storage import store
from feal.storage.records import Diagnostics

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

CURVES = {"learning-curve", "site-curves"}
CLASSIFIER = {"acquired-classes", "recall", "reliability", "confidence-threshold", "uncertainty"}
DEALT = {"sites-by-classes"}
QUERY = {"uncertainty-by-site", "epistemic-aleatoric"}
SOFTMAX = {"model.head": "softmax", "calibration.enabled": False}
RESULTS = {"learning-curves", "differences", "acquired-classes"}


def figures(folder):
    """Each exported figure's texts. Parsing proves that it is well-formed."""
    report.write(folder)
    return {
        file.stem: [text.text.strip() for text in ElementTree.parse(file).iterfind(".//{*}text")]
        for file in folder.glob("figures/*.svg")
    }


def rows(file):
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.reader(lines))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param(
            {
                "sites": [f"s{i}" for i in range(100)],
                "classes": list(map(str, range(100))),
                "curve": (0.2, 0.3),
            },
            CURVES | DEALT | CLASSIFIER | {"omega"},
            id="100 sites and classes, with no site's folder",
        ),
        pytest.param(
            {"curve": np.linspace(0.5, 0.9, 100), "classes": ("no", "yes"), "views": True},
            CURVES | DEALT | CLASSIFIER | QUERY | {"omega", "dirichlets"},
            id="100 cycles, 2 classes",
        ),
        pytest.param(
            {"sites": ("one",), "settings": SOFTMAX, "views": True},
            CLASSIFIER | {"learning-curve", "uncertainty-by-site"},
            id="one site, softmax, no calibration",
        ),
        pytest.param(
            {"segments": True, "views": True},
            CURVES | DEALT | QUERY | {"acquired-classes", "omega", "outlines-1", "outlines-2"},
            id="segmentation",
        ),
        pytest.param(
            {"segments": True, "views": True, "sites": ("one",), "settings": SOFTMAX, "curve": (0.5,)},
            {"learning-curve", "acquired-classes", "outlines-1"},
            id="softmax segmentation, one cycle",
        ),
        pytest.param(
            {"untested": ("north", "south")}, DEALT | {"acquired-classes", "omega"}, id="no test set"
        ),
        pytest.param({"curve": ()}, set(), id="no cycle"),
    ],
)
def test_a_run_has_the_figures_that_apply_to_it(make_run, options, expected):
    assert figures(make_run(**options)).keys() == expected


@pytest.mark.parametrize(
    ("finals", "options", "expected"),
    [
        (
            {name: [0.5, 0.6 + 0.01 * i] for i, name in enumerate(["random", *"abcd"])},
            {},
            RESULTS | {f"curve-{i}" for i in (1, 2, 3, 4)},
        ),
        (
            {"a": [0.5], "b": [0.6], "all-labels": [0.9]},
            {"curve": (0.5,)},
            {"learning-curves", "final-scores"},
        ),
        (
            {("a", "5"): [0.5, 0.6], ("random", "5"): [0.5, None], ("all-labels", "9"): [0.9]},
            {},
            {"learning-curves", *(f"setting-1-{name}" for name in RESULTS)},
        ),
        ({"a": [0.5, 0.6], "random": [0.5, 0.6]}, {"untested": ("one",)}, {"acquired-classes"}),
        ({}, {}, set()),
    ],
)
def test_a_benchmark_has_the_figures_that_apply_to_it(make_benchmark, finals, options, expected):
    folder = make_benchmark(finals, sites=("one",), segments=True, settings=SOFTMAX, **options)
    assert {name for name in figures(folder) if not name.startswith("trial-")} == expected


def test_a_real_run_has_every_figure_and_the_headline_of_its_metrics_file(tmp_path):
    settings = {"model.backbone": "mlp", "data.sites": 2, "train.rounds": 1, "query.cycles": 2}
    engines.execute(Experiment.load(None, settings), tmp_path, progress.silent)
    assert figures(tmp_path).keys() == CURVES | DEALT | CLASSIFIER | QUERY | {
        "omega",
        "dirichlets",
        "confusion",
        "roc",
    }
    (uar,) = [row[7] for row in rows(tmp_path / "metrics.csv") if row[2:7] == ["2", "80", "", "true", "uar"]]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"Pooled UAR is {float(uar):.3f} with 80 labels." in page
    assert "What was chosen" in page


def test_users_text_stays_text_in_every_file(make_run):
    names = ["<script>", "=1+1", r"$\frac{$", "_a&b", "黒色腫", "bell\a"]
    folder = make_run(sites=[*names[:5], "../x"], classes=names, views=True, warnings=["<b>mind</b>"])
    with matplotlib.rc_context({"text.usetex": True}):
        texts = figures(folder)
    assert {*names[:5], "bell\ufffd"} <= set(texts["recall"])
    assert {*names[:5], "../x"} <= set(texts["site-curves"])
    page = (folder / "report.html").read_text("utf-8")
    assert page.count("<script>") == 1
    assert "&lt;b&gt;mind&lt;/b&gt;" in page
    cells = [row[0] for row in rows(folder / "tables" / "classes.csv")[1:]]
    assert cells[1] == "'=1+1"
    assert list(map(store.unguard, cells)) == names
    assert rows(folder / "tables" / "out-of-distribution.csv")[1] == ["far", "0.875", "0.00042"]


def test_latex_and_csv():
    body = [[r"[a_b] 5% & $\x{}#~^<", Estimate(0.5, 0.25)], ["*", None]]
    table = Table("", "", "", [Heading("ω", TEXT), Heading("UAR")], body, [["all", Estimate(0.75, None)]])
    assert table.latex().splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"$\omega$ & UAR \\",
        r"\midrule",
        r"{[}a\_b] 5\% \& \$\textbackslash{}x\{\}\#\textasciitilde{}\textasciicircum{}\textless{}"
        r" & 0.500 $\pm$ 0.250 \\",
        r"{*} & -- \\",
        r"\midrule",
        r"all & 0.750 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    header, lines = table.csv()
    assert header == ["ω", "UAR", "UAR low", "UAR high"]
    assert [line[1:] for line in lines] == [[0.5, 0.25, 0.75], [None, None, None], [0.75, None, None]]


def test_writing_again_gives_the_same_page_and_removes_only_its_own_stale_files(make_run):
    folder = make_run(segments=True, views=True, sites=("one",), settings=SOFTMAX, curve=(0.5,))
    assert report.write(folder).read_bytes() == report.write(folder).read_bytes()
    (folder / "figures" / "mine.svg").write_text("<svg/>")
    (folder / "sites" / "one" / "views" / "outlines.safetensors").write_bytes(b"cut")
    assert figures(folder).keys() == {"learning-curve", "acquired-classes", "mine"}
    assert "outlines.safetensors is damaged" in (folder / "report.html").read_text("utf-8")


def test_notes_and_absent_sites_are_shown(make_run):
    absent = {"south": ["round 2 of cycle 3"]}
    page = report.write(make_run(untested=("north", "south"), notes=["The pool is used up."], absent=absent))
    assert "The pool is used up." in page.read_text("utf-8")
    assert "south&#39; was absent from round 2 of cycle 3." in page.read_text("utf-8")


def test_acquired_labels_are_each_cycles_own(make_run):
    run = results.read(make_run())
    assert run.acquired().sum(axis=2).tolist() == [[10, 10, 10], [10, 10, 10]]
    assert run.acquired()[1].sum(axis=0).tolist() == run.cycles[-1].holdings["south"].training_counts


def test_reliability_and_thresholds_are_those_of_the_predictions_themselves():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet([1, 1, 1], 500), rng.integers(3, size=500)
    kinds = classification.Recall(), classification.CalibrationError()
    tally = {name: a.tolist() for kind in kinds for name, a in kind.tally(probabilities, labels).items()}
    found = Diagnostics(calibrated=False, **tally, uncertainty="", percentiles={}, auroc_error={})
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    accuracy, mean_confidence = calibration_curve(correct, confidence, n_bins=10)
    np.testing.assert_allclose(diagnostics.reliability(found)[:2], [mean_confidence, accuracy])
    thresholds, accuracies, shares = diagnostics.above_thresholds(found)
    assert thresholds[0] == 0 < confidence.max() - thresholds[-1] <= 0.02
    np.testing.assert_allclose(accuracies, [correct[confidence > t].mean() for t in thresholds])
    np.testing.assert_allclose(shares, [(confidence > t).mean() for t in thresholds])


def test_the_simplex_shows_scipys_density_and_survives_any_alpha():
    points, alpha = np.random.default_rng(0).dirichlet([1, 1, 1], 50), np.array([7, 2, 0.5])
    expected = stats.dirichlet(alpha).pdf(points.T)
    np.testing.assert_allclose(samples.relative_density(alpha, points), expected / expected.max())
    assert samples.relative_density(np.array([3e38, 1, 1]), points).sum() == 1
