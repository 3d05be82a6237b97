"""This process becomes a SuperLink or a SuperNode, with TLS and node authentication, and no telemetry."""

import os
from pathlib import Path
from typing import NoReturn

from feal.config import parsing
from feal.engines import offline
from feal.engines.flower import processes
from feal.engines.flower.node import NodeConfig
from feal.errors import InputError


def superlink(folder: Path, options: list[str]) -> NoReturn:
    _enter(folder, "ca.crt", "server.crt", "server.key")
    if not (project := Path("app/pyproject.toml")).exists():
        processes.write_app(project.parent)
    elif b"feal.engines.flower." not in project.read_bytes():
        raise InputError(f"{folder / project} is not feal's app. Move it away, and feal writes its own.")
    tls = ["--ssl-ca-certfile", "ca.crt", "--ssl-certfile", "server.crt", "--ssl-keyfile", "server.key"]
    _become("flower-superlink", *tls, "--enable-supernode-auth", "--database", "state.db", *options)


def node(folder: Path, options: list[str]) -> NoReturn:
    _enter(folder, "node.toml", "node.key", "ca.crt")
    NodeConfig.of(dict(parsing.leaves(parsing.read_toml(Path("node.toml")))))
    keys = ["--root-certificates", "ca.crt", "--auth-supernode-private-key", "node.key"]
    _become("flower-supernode", *keys, "--node-config", "node.toml", *options)


def _enter(folder: Path, *needed: str) -> None:
    if missing := [name for name in needed if not (folder / name).is_file()]:
        raise InputError(f"{folder} lacks {', '.join(missing)}. See `feal centre --help`.")
    os.chdir(folder)


def _become(*command: str) -> NoReturn:
    paths = {"FLWR_HOME": str(Path.cwd() / "flower"), "PATH": processes.search_path()}
    os.execvpe(command[0], command, os.environ | offline.SWITCHES | paths)
