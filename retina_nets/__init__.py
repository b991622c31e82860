"""Retinal vessel segmentation: layers, networks and trained weights for PyTorch."""

__lazy_modules__ = [
    "retina_nets.batch",
    "retina_nets.evaluation",
    "retina_nets.measurement",
    "retina_nets.training",
]

from retina_nets.batch import FileResult, measure_files, predict_batch, predict_files
from retina_nets.errors import QualityWarning, RetinaNetsError
from retina_nets.evaluation import compare, evaluate
from retina_nets.inference.export import export_onnx
from retina_nets.inference.predict import Prediction, predict
from retina_nets.inference.quality import Quality
from retina_nets.inference.transform import create_transform, preprocess
from retina_nets.inference.visualization import overlay
from retina_nets.layers import (
    GCT,
    MAFB,
    MHSA,
    AMSConv,
    DeformConv,
    DualInputMHSA,
    ModulatedDeformConv,
    convert_to_deformable,
)
from retina_nets.measurement import Measurements, measure, measure_masks
from retina_nets.models import (
    DTNet,
    DUNet,
    MADUNet,
    SegmentationModel,
    UNet,
    create_model,
    from_pretrained,
    list_models,
    list_pretrained,
    register_model,
)
from retina_nets.training import PatchDataset, cross_validate, get_parameter_groups, train
from retina_nets.version import __version__

__all__ = [
    "GCT",
    "MAFB",
    "MHSA",
    "AMSConv",
    "DTNet",
    "DUNet",
    "DeformConv",
    "DualInputMHSA",
    "FileResult",
    "MADUNet",
    "Measurements",
    "ModulatedDeformConv",
    "PatchDataset",
    "Prediction",
    "Quality",
    "QualityWarning",
    "RetinaNetsError",
    "SegmentationModel",
    "UNet",
    "__version__",
    "compare",
    "convert_to_deformable",
    "create_model",
    "create_transform",
    "cross_validate",
    "evaluate",
    "export_onnx",
    "from_pretrained",
    "get_parameter_groups",
    "list_models",
    "list_pretrained",
    "measure",
    "measure_files",
    "measure_masks",
    "overlay",
    "predict",
    "predict_batch",
    "predict_files",
    "preprocess",
    "register_model",
    "train",
]
