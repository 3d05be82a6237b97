import json
import re
from pathlib import Path

from feal.query import Pool
from feal.query.registry import built_in

DOCS = Path(__file__).parents[2] / "docs"


def row(strategy):
    options = ", ".join(f"`{key}={json.dumps(value)}`" for key, value in strategy.defaults.items())
    masks = "yes" if strategy.segmentation else "no"
    return (
        f"| {' | '.join([strategy.name, strategy.summary, strategy.needs, options, masks, strategy.paper])} |"
    )


def test_the_table_is_the_registry():
    table = re.search(r"^\|---.*\n((?:\|.*\n)+)", (DOCS / "strategies.md").read_text("utf-8"), re.MULTILINE)
    assert table[1].splitlines() == [row(strategy) for strategy in built_in().values()]


def test_the_examples_run():
    page, names = (DOCS / "writing-a-strategy.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert len(names["indices"]) == 20


def test_every_member_of_the_pool_is_described(pool):
    page = (DOCS / "writing-a-strategy.md").read_text("utf-8")
    members = {name for name in [*vars(Pool), *vars(pool)] if not name.startswith("_")} - {"from_arrays"}
    assert members <= set(re.findall(r"`(\w+)[`(]", page))
