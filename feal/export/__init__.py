"""`feal export`: a model as one ONNX file, and a card that says what it is."""

import contextlib
import json
import logging
import warnings
from pathlib import Path

import torch

from feal.api.prediction import Model
from feal.errors import InputError
from feal.export import card
from feal.export.graph import Standalone
from feal.storage import store

LARGEST = (2 << 30) - (16 << 20)
"""Bytes of weights that ONNX can keep in one file."""


def write(model: Model, folder: Path, out: Path, site: str | None) -> Path:
    """Returns the card's path."""
    notes = out.with_suffix(".md")
    if out.suffix != ".onnx" or out.is_dir():
        raise InputError(f"--out should name a file that ends in .onnx, but is {out}.")
    if notes.exists() and not (notes.is_file() and notes.read_bytes().startswith(card.TITLE.encode())):
        raise InputError(f"The model card would replace {notes}. Choose another --out.")
    graph = Standalone(model._record, model._learner, model._network).eval()
    store.write_bytes(out, _serialised(graph))
    store.write_bytes(notes, card.text(model._record, folder, site, graph.description, out.name).encode())
    return notes


def _serialised(graph: Standalone) -> bytes:
    if sum(tensor.nbytes for tensor in (*graph.parameters(), *graph.buffers())) > LARGEST:
        raise InputError("This model has over 2 GB of weights, which one ONNX file cannot hold.")
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("feal export needs ONNX: pip install onnx onnxscript.") from None
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
            program = torch.onnx.export(
                graph,
                (torch.zeros(2, *graph.input_shape),),
                input_names=["input"],
                output_names=["probabilities", "alpha"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"This model cannot be written as ONNX: {str(error.__cause__ or error).splitlines()[0]}"
        ) from error
    assert program is not None
    written = program.model_proto
    for part in (*written.graph.node, *written.graph.value_info, written.graph):
        del part.metadata_props[:]  # They hold the paths of this machine's source files.
    written.metadata_props.add(key="feal", value=json.dumps(graph.description, ensure_ascii=False))
    return bytes(written.SerializeToString())
