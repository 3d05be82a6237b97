import pytest
from hypothesis import given
from hypothesis import strategies as st

from feal import Experiment, InputError
from feal.config import parsing

KEYS = [key for key, _ in parsing.flatten(Experiment().model_dump())]
values = st.recursive(
    st.one_of(st.booleans(), st.integers(), st.floats(), st.text(max_size=8)),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"query.budgett": 5}, "Unknown key 'query.budgett'. Did you mean 'query.budget'?"),
        ({"budget": 5}, "Did you mean 'query.budget'?"),
        ({"qeury.budget": 5}, "Did you mean 'query'?"),
        ({"query.budget": -5}, "query.budget should be a whole number of at least 1"),
        ({"query.budget": "150%"}, "but is '150%'"),
        ({"query.budget": True}, "but is true"),
        ({"train.rounds": "3"}, "train.rounds should be a valid integer"),
        ({"model.head": "edll"}, "'edl', 'postnet', 'softmax', 'analytic' or a plug-in"),
        ({"train.learning_rate": float("nan")}, "train.learning_rate should be a finite number"),
        ({"data": "here"}, "data should be a table"),
        ({"data.source": ""}, "data.source is empty"),
        ({"data.ood.far": " "}, "data.ood.far is empty"),
        ({"seed.x": 1}, "seed is a value, not a table"),
        ({"train.loss": "focal"}, 'needs model.head = "softmax"'),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(InputError) as refusal:
        Experiment.load(None, settings)
    assert message in str(refusal.value)


@given(st.dictionaries(st.sampled_from(KEYS), values, max_size=3))
def test_any_settings_are_refused_plainly_or_survive_being_stored(settings):
    try:
        experiment = Experiment.load(None, settings)
    except InputError:
        return
    assert Experiment.model_validate_json(experiment.model_dump_json()) == experiment


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("5", 5),
        ("1e-3", 0.001),
        ("true", True),
        ("none", "none"),
        ("5%", "5%"),
        ('"7"', "7"),
        ("[1, 0.5]", [1, 0.5]),
        ("2024-01-02", "2024-01-02"),
        ("timm:resnet18", "timm:resnet18"),
    ],
)
def test_set_takes_toml_values_and_bare_words(word, value):
    assert parsing.parse_value(word) == value


def test_paths_in_a_file_start_from_it_and_settings_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/e.toml").write_text(
        '[data]\nsource = "../rows.csv"\nood.far = "svhn"\n[query]\nstrategy = "own.py:pick"'
    )
    monkeypatch.chdir(tmp_path)
    experiment = Experiment.load("study/e.toml", {"data.ood.near": "near"})
    assert experiment.data.source == str(tmp_path / "rows.csv")
    assert experiment.data.ood == {"far": "svhn", "near": str(tmp_path / "near")}
    assert experiment.query.strategy == f"{tmp_path / 'study/own.py'}:pick"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "e.toml").write_bytes('[data]\r\nlabel = "Befund ä"\r\n'.encode(encoding))
    assert Experiment.load(tmp_path / "e.toml").data.label == "Befund ä"


def test_an_empty_file_is_the_default_experiment_and_a_binary_one_is_refused(tmp_path):
    (tmp_path / "e.toml").write_bytes(b"")
    assert Experiment.load(tmp_path / "e.toml") == Experiment.load(None)
    (tmp_path / "e.toml").write_bytes(b"PK\x03\x04\0\0\0\0\xff")
    with pytest.raises(InputError, match="is not text"):
        Experiment.load(tmp_path / "e.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[data]\nsource = “x”", "straight quotes"),
        ('[data]\nsource = "C:\\Users"', "single quotes"),
        ("seed = 1\nseed = 2\n", "line 2"),
        ("#" * (parsing.MAX_FILE_BYTES + 1), "over 1 MiB"),
        ("seed = " + "[" * 5000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_a_broken_file_is_explained(tmp_path, text, message):
    (tmp_path / "e.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        Experiment.load(tmp_path / "e.toml")
