"""A saved model as one ONNX file, which needs neither facil-lt nor PyTorch."""

import dataclasses
import importlib.util
import json
from pathlib import Path

import torch
from torch import Tensor, nn

from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically
from facil_lt.runner.saved_model import SavedModel


class _Classifier(nn.Module):
    def __init__(self, model: SavedModel) -> None:
        super().__init__()
        self.model, self.learner = model, model.learner

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        network, images = self.learner.network, self.learner.approach.test_transform(pixels, torch.empty(0))
        # Not `encode`, which would fix the batch's size, and may compute in bf16.
        scores, unfamiliar = self.model.read_out(network.backbone((images - network.mean) / network.std)[0])
        return (scores.softmax(1),) if self.model.threshold is None else (scores.softmax(1), unfamiliar)


def resizing(model: SavedModel) -> str:
    side, how = model.preprocessing.side, f"with Pillow's {model.preprocessing.interpolation} filter"
    scaling = (
        f"scale both sides to {side} pixels {how}"
        if model.preprocessing.squash
        else f"scale its shorter side to {side} pixels {how}, and keep the central square"
    )
    return f"Turn each image upright, {scaling}. The input is uint8 RGB, as batch × {side} × {side} × 3."


def export(model: SavedModel, path: Path) -> None:
    """The model must be on the CPU."""
    if path.exists():
        raise FacilError(f"{path} is there already. Delete it, or give another name.")
    if not importlib.util.find_spec("onnxscript"):
        raise FacilError("Exporting needs onnx and onnxscript: run `pip install onnx onnxscript`.")
    side = model.preprocessing.side
    try:
        program = torch.onnx.export(
            _Classifier(model).eval().requires_grad_(False),
            (torch.zeros(2, side, side, 3, dtype=torch.uint8),),
            input_names=["pixels"],
            output_names=["probabilities"] if model.threshold is None else ["probabilities", "unfamiliar"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise FacilError(f"PyTorch cannot export this model to ONNX: {cause}") from error
    assert program is not None
    # The exporter notes each node's source lines, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update(
        class_names=json.dumps(model.class_names),
        preprocessing=json.dumps(dataclasses.asdict(model.preprocessing)),
        resizing=resizing(model),
    )
    write_atomically(path, program.model_proto.SerializeToString())
