"""`feal export` writes a model as one ONNX file, with a card that says what it is."""

import contextlib
import json
import logging
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feal.api.export import card, inputs
from feal.api.export.graph import Standalone
from feal.api.prediction import Model
from feal.errors import InputError, clause
from feal.storage import outputs

LARGEST = (2 << 30) - (16 << 20)
"""Bytes of weights that ONNX can keep in one file."""
REMEDY = "Move it away, or choose another --out."
OPSET = 18
TOLERANCE = 1e-3
"""How far the file's probabilities may be from torch's."""


def write(model: Model, folder: Path, out: Path, site: str | None) -> Path:
    """Write the model and its card, and return the card's path."""
    notes = out.with_suffix(".md")
    if out.suffix != ".onnx" or out.is_dir():
        raise InputError(f"--out should name a file that ends in .onnx, but is {out}.")
    output = outputs.Output(out, partial(_was_exported, out))
    output.require([out, notes], REMEDY)
    graph = Standalone(model._record, model._runner, model._network).eval()
    content = _serialised(graph, inputs.describe(model._record))
    _require_same_answers(graph, content)
    text = card.text(model._record, folder, site, out.name)
    output.write({out: content, notes: text.encode()}, REMEDY)
    return notes


def _was_exported(out: Path, file: Path) -> bool:
    """Release 0.2.0 left no receipt, so its files are known by the metadata's key and the card's title."""
    if file == out:
        return b"\n\x04feal\x12" in file.read_bytes()
    return file.read_bytes().startswith(card.TITLE.encode()) and outputs.not_edited_after(file, out)


def _serialised(graph: Standalone, about: dict[str, Any]) -> bytes:
    if sum(tensor.nbytes for tensor in (*graph.parameters(), *graph.buffers())) > LARGEST:
        raise InputError("This model has over 2 GB of weights, which one ONNX file cannot hold.")
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("feal export needs ONNX: pip install onnx onnxscript onnxruntime.") from None
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
            program = torch.onnx.export(
                graph,
                (torch.zeros(2, *graph.input_shape),),
                input_names=["input"],
                output_names=["probabilities", "alpha"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                opset_version=OPSET,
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
    written.metadata_props.add(key="feal", value=json.dumps(about, ensure_ascii=False))
    return bytes(written.SerializeToString())


def _require_same_answers(graph: Standalone, content: bytes) -> None:
    """The exporter writes operations that no runtime has, and a plug-in may branch on its input."""
    import onnxruntime

    batch = torch.rand(3, *graph.input_shape, generator=torch.Generator().manual_seed(0))
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        found = session.run(["probabilities"], {"input": batch.numpy()})[0]
    except Exception as error:
        raise InputError(
            f"ONNX Runtime cannot run this model, so it was not written: {clause(error)}."
        ) from error
    with torch.no_grad():
        expected = graph(batch)[0].numpy()
    if not np.allclose(found, expected, atol=TOLERANCE):
        raise InputError("As ONNX this model gives other probabilities than in feal, so it was not written.")
