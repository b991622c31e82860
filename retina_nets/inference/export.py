"""ONNX export."""

__lazy_modules__ = ["onnxscript"]

import copy
import dataclasses
import json

import torch
from onnxscript import optimizer

from retina_nets.models.base import SegmentationModel
from retina_nets.utils.extras import require_extra
from retina_nets.utils.files import PathLike, expand_path, write_files_atomically
from retina_nets.version import __version__

OPSET = 20
# Large enough that no level or count of windows is 1, which export would treat as a constant.
_EXAMPLE_SIZE = 2, 301, 363


def export_onnx(model: SegmentationModel, path: PathLike) -> None:
    """Write the network alone, from `image` to `logits`, for any batch, height and width.

    The graph has standard operators only. Its metadata has `preprocessing`, `class_names` and
    `class_parents` as JSON.

    Args:
        model: The network. It is not modified.
        path: The `.onnx` file.
    """
    require_extra("export")
    network = copy.deepcopy(model).to("cpu", torch.float32).eval()
    batch, height, width = _EXAMPLE_SIZE
    program = torch.onnx.export(
        network,
        (torch.zeros(batch, model.in_channels, height, width),),
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
        opset_version=OPSET,
        optimize=False,  # Its rewrite rules are slow, and runtimes have their own.
        verbose=False,
    )
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the exporting machine.
    program.model.metadata_props.update(
        {
            "architecture": model.architecture,
            "preprocessing": json.dumps(dataclasses.asdict(model.preprocessing)),
            "class_names": json.dumps(model.class_names),
            "class_parents": json.dumps(model.class_parents),
            "retina_nets_version": __version__,
        }
    )
    write_files_atomically({expand_path(path): program.model_proto.SerializeToString()})
