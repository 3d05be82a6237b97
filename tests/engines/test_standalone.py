"""The kit uses public names only, and its stand-alone app learns under `flwr run`."""

import ast
import re
from pathlib import Path

import pytest

from feal.engines import offline
from feal.engines.flower import processes

KIT = Path(__file__).parents[2] / "clients"


def test_the_kit_imports_no_private_module():
    nodes = [node for file in KIT.rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {name for name in modules if name.partition(".")[0] == "feal"} == {"feal", "feal.nn"}


@pytest.mark.slow
def test_the_app_acquires_labels_and_learns(shell):
    with offline.scratch() as folder:
        shell.env |= offline.variables(folder) | {
            "PATH": processes.search_path(),
            "PYTHONPATH": str(KIT.parent),
        }
        shell.env["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"] = str(processes.free_port())
        config = ["--run-config", "cycles=2", "--federation-config", "client-resources-num-cpus=1"]
        output = shell.run("flwr", "run", KIT / "standalone", "--stream", *config)
    cycles = re.findall(r"Cycle \d: (\d+) labels, UAR ([\d.]+)", output)
    assert [labels for labels, _ in cycles] == ["40", "80"], output
    assert 0.5 < float(cycles[0][1]) < float(cycles[1][1])
