"""What a paper takes from a benchmark: the table of results, the matrix of wins, and figures as PDF."""

import base64
import io
import shutil
from itertools import permutations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import feal
from feal import InputError, report
from feal.report import canvas, closing, comparison, diagnostics, paper, results
from feal.storage import store

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]
HOSTILE = "=a_b--5%&α"
NAMES = HOSTILE, "random", "worse"
LABELS = 20, 40, 60, 80, 100


@pytest.fixture(scope="module")
def scores():
    """By setting and strategy, seeds × cycles. All strategies share a seed's first cycle."""
    rng, found = np.random.default_rng(3), {}
    for setting, gain in ("0.1", 0.02), ("0.5", 0.008):
        shared = rng.uniform(0.4, 0.5, (4, 1)) + np.linspace(0, 0.3, 5)
        for name, sign in zip(NAMES, (1, 0, -1), strict=True):
            found[setting, name] = shared + np.arange(5) * (sign * gain + rng.normal(0, 0.008, (4, 5)))
    return found


@pytest.fixture(scope="module")
def folder(make_benchmark, scores):
    curves = {(name, setting): each.tolist() for (setting, name), each in scores.items()}
    ceiling = {("all-labels", "0.1"): [0.9, 0.94]}
    return make_benchmark(curves | ceiling, key="data.alpha", untested=("south",))


@pytest.fixture(scope="module")
def written(folder):
    report.write(folder)
    return folder


def table(folder, wanted=None, metric=None):
    benchmark = results.read(folder, metric)
    return paper.results(benchmark, comparison.comparisons(benchmark), wanted)


def test_the_csv_holds_numpys_means_and_deviations_in_percent(written, scores):
    found = pd.read_csv(written / "tables/results.csv", index_col=0)
    assert found.index.tolist() == ["random", f"'{HOSTILE}", "worse", "all-labels"]
    found.index = found.index.map(store.unguard)
    for (setting, name), values in scores.items():
        for cycle in 2, 4:
            column = f"alpha = {setting}, {LABELS[cycle]} labels"
            means = {other: scores[setting, other][:, cycle].mean() for other in NAMES}
            assert found.loc[name, column] == pytest.approx(100 * means[name])
            assert found.loc[name, f"{column} SD"] == pytest.approx(100 * values[:, cycle].std(ddof=1))
            assert found.loc[name, f"{column} seeds"] == 4
            assert found.loc[name, f"{column} best"] == (name == max(means, key=means.get))


def test_the_latex_marks_the_best_and_keeps_names_as_text(written, scores):
    comment, *lines = (written / "tables/results.tex").read_text("utf-8").splitlines()
    assert comment.startswith(r"% Table of results. UAR (\%), pooled over the sites")
    assert lines[2:5] == [
        r"UAR (\%) & \multicolumn{2}{c}{alpha = 0.1} & \multicolumn{2}{c}{alpha = 0.5} \\",
        r"\cmidrule(lr){2-3}\cmidrule(lr){4-5}",
        r"Strategy & 60 labels & 100 labels & 60 labels & 100 labels \\",
    ]
    values = 100 * scores["0.1", HOSTILE][:, 2]
    best = rf"\textbf{{{values.mean():.1f} $\pm$ {values.std(ddof=1):.1f}}}"
    assert lines[7].startswith(rf"=a\_b-{{}}-5\%\&$\alpha$ & {best} & ")
    assert lines[10] == r"all-labels & 92.0 $\pm$ 2.8 & 92.0 $\pm$ 2.8 & -- & -- \\"


def test_the_matrix_of_wins_is_scipys_paired_t_at_each_budget_after_the_first(written, scores):
    found = pd.read_csv(written / "tables/win-matrix.csv", index_col=0)
    found = found.rename(index=store.unguard, columns=store.unguard)
    for a, b in permutations(NAMES, 2):
        tests = [stats.ttest_rel(scores[s, a][:, 1:], scores[s, b][:, 1:]) for s in ("0.1", "0.5")]
        assert found.loc[a, b] == np.mean([(t.pvalue < 0.05) & (t.statistic > 0) for t in tests])
    assert 0 < found.loc["random", "worse"] < 1
    assert found.loc["mean"].tolist() == pytest.approx(found.iloc[:3].mean().tolist())


def test_where_lower_is_better_the_lowest_is_marked_and_wins(folder):
    assert {row for row, _ in table(folder, metric="min:uar").bold} == {2}
    up, down = (
        paper.win_shares(comparison.comparisons(results.read(folder, m))[0]) for m in (None, "min:uar")
    )
    assert down == {(b, a): share for (a, b), share in up.items()}


def test_the_command_and_the_page_lead_to_three_files_that_exist(written):
    *_, heading, first, second, third = report.summary(written).splitlines()
    assert heading == "For a paper:"
    header = (written / "report.html").read_text("utf-8").partition("</header>")[0]
    for line in first, second, third:
        assert (file := Path(line.strip().rpartition(": ")[0])).is_file()
        assert file.relative_to(written).as_posix() in header
    texts = ElementTree.parse(written / "figures/learning-curves.svg").iterfind(".//{*}text")
    assert {"alpha = 0.1", "alpha = 0.5", HOSTILE} <= {text.text.strip() for text in texts}


def test_every_figure_is_a_pdf_too_with_its_fonts_embedded(written):
    for svg in written.glob("figures/*.svg"):
        pdf = svg.with_suffix(".pdf").read_bytes()
        assert pdf.startswith(b"%PDF")
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf


def test_budgets_are_chosen_by_labels_or_by_share(folder):
    assert [column.title for column in table(folder, "41, 1%").columns[1:]] == ["40 labels", "1%"] * 2
    for wanted, reason in ("120", "from 20 labels .0.2%. to 100"), ("5x", "got '5x'"), ("", "got ''"):
        with pytest.raises(InputError, match=reason):
            table(folder, wanted)


def test_a_budget_in_shares_heads_its_columns_and_other_units_are_not_made_percent(make_benchmark):
    finals = {"a": [0.5, 0.7], "random": [0.6]}
    found = table(make_benchmark(finals, segments=True, settings={"query.budget": "0.2%"}), metric="hd95")
    assert found.csv()[0][1::4] == ["0.4%", "0.6%", "Score"]
    assert found.score == "HD95"
    assert found.columns[2].show(found.rows[1][2]) == "12.5 ± 0.0"
    assert "from 1 to 2 seeds" in found.latex()


@pytest.mark.parametrize("kept", ["benchmark/format_1", "format_2/benchmark"])
def test_a_released_benchmark_gives_the_table_and_keeps_a_pdf_that_its_owner_made(kept, tmp_path):
    folder = shutil.copytree(TESTS / kept / "benchmark", tmp_path / "benchmark")
    store.write_bytes(mine := folder / "figures/differences.pdf", b"%PDF mine")
    report.write(folder)
    assert mine.read_bytes() == b"%PDF mine"
    rows = pd.read_csv(folder / "metrics.csv").query("metric == 'uar' and site.isna()")
    rows = rows[(rows.cycle == rows.cycle.max()) & (rows.calibrated == rows.calibrated.max())]
    found = pd.read_csv(folder / "tables/results.csv", index_col=0)[f"{rows.labels.max()} labels"]
    assert found.to_dict() == pytest.approx((100 * rows.groupby("strategy").value.mean()).to_dict())
    assert (folder / "figures/sites-by-classes.pdf").is_file()


def test_without_its_receipt_a_report_still_knows_its_pdfs(make_run):
    folder = make_run(segments=True, views=True, sites=("one",), curve=(0.5,))
    report.write(folder)
    (folder / ".report.html.feal").unlink()
    (edited := folder / "figures/learning-curve.pdf").write_bytes(b"%PDF mine")
    assert (folder / "figures/outlines-1.pdf").exists()
    report.write(folder, samples=False)
    assert not list(folder.glob("figures/outlines*"))
    assert edited.read_bytes() == b"%PDF mine"


@pytest.mark.parametrize(("omega", "darkest"), [((1, 1, 1), 255), ((1, 1.02, 1), 250), ((1, 4, 1), 0)])
def test_omega_is_white_where_it_is_1(make_run, omega, darkest):
    run = results.read(make_run(curve=(0.5,)))
    run.cycles[0].omega = list(omega)
    with canvas.style():
        (figure,) = diagnostics._omega(run)
    address = (
        ElementTree.fromstring(figure.drawing.svg)
        .find(".//{*}image")
        .get("{http://www.w3.org/1999/xlink}href")
    )
    red = np.array(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))[:, 0, 0]
    assert red[0] == red[2] == 255
    assert red[1] == darkest
    assert ("changed no prediction" in figure.reading) == (omega == (1, 1, 1))


def test_an_open_set_benchmark_shows_its_pools_its_query_precision_and_its_detection(tmp_path):
    labels = np.random.default_rng(0).choice(["Cat", "dog", "other"], 150, p=[0.5, 0.2, 0.3])
    data = pd.DataFrame(
        {"x": np.arange(150) / 7 + (labels == "Cat"), "y": np.arange(150) % 9, "label": labels}
    )
    data = data.assign(site=["a", "b"] * 75, split=["train"] * 100 + ["test"] * 50)
    data.to_csv(source := tmp_path / "table.csv", index=False)
    settings = {"data.source": source, "data.unknown": ["other"], "train.rounds": 1, "query.cycles": 2}
    experiment = feal.Experiment.load(None, settings | {"calibration.uncertainty": ["auto", "evidence"]})
    result = feal.compare(experiment, tmp_path / "out", strategies=["random"], seeds=1, workers=1)
    texts = ElementTree.parse(result.out / "figures/sites-by-classes.svg").iterfind(".//{*}text")
    texts = [text.text.strip() for text in texts]
    assert "other (unknown)" in texts
    pools = pd.crosstab(data.site[:100], data.label[:100])
    assert [int(text) for text in texts if text.isdigit()] == pools.to_numpy().ravel().tolist()

    last = result.metrics.query("site == '' and calibrated and cycle == 2").set_index("metric").value
    tables = {file.stem: pd.read_csv(file) for file in result.out.glob("tables/*.csv")}
    assert tables["strategies"]["Query precision"][0] == pytest.approx(last.query_precision)
    assert (result.out / "figures/query-precision.pdf").exists()
    found = tables["detection"].iloc[0]
    assert found["wrong predictions, evidence, FPR95"] == pytest.approx(last.fpr95_errors_evidence)
    assert found["unknown classes, AUPR"] == pytest.approx(last.aupr_unknown)
    found = tables["trial-out-of-distribution"].set_index(["Set", "Score"]).AUROC
    assert found["wrong predictions", "differential entropy"] == pytest.approx(last.auroc_errors)
    assert table(result.out, metric="fpr95_unknown").reading.count("Lower is better for FPR95 unknown") == 1
    sites = closing.sites_table(results.read(result.out).runs()[0])
    assert [row[1] for row in (*sites.rows, sites.totals[0])] == [40, 40, 80]
