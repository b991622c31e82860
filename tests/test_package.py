"""The import order of the subpackages, and the cost of importing the package."""

import ast
from pathlib import Path

import pytest
from support.processes import run_python

import retina_nets

PACKAGE_DIRECTORY = Path(retina_nets.__file__).parent
IMPORT_ORDER = [
    "version",
    "errors",
    "utils",
    "ops",
    "layers",
    "data",
    "checkpoints",
    "models",
    "inference",
    "measurement",
    "batch",
    "evaluation",
    "training",
    "cli",
]


@pytest.mark.parametrize("subpackage", IMPORT_ORDER[2:])
def test_imports_only_earlier_subpackages(subpackage):
    imported = set()
    for path in (PACKAGE_DIRECTORY / subpackage).rglob("*.py"):
        source = path.read_text("utf-8")
        assert "import_module" not in source
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module)
            elif isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
    own = {f"{name}.".split(".")[1] for name in imported if name.startswith("retina_nets")}
    assert own
    assert own <= set(IMPORT_ORDER[: IMPORT_ORDER.index(subpackage) + 1])


def test_import_defers_heavy_libraries():
    heavy = {
        "cv2",
        "huggingface_hub",
        "imagecodecs",
        "matplotlib",
        "numba",
        "pydicom",
        "scipy",
        "skimage",
        "tifffile",
        "timm",
        "torchvision",
        "triton",
    }
    assert not heavy & set(run_python("-c", "import sys, retina_nets; print(*sys.modules)").split())


def test_prediction_with_cached_kernels_imports_no_compiler():
    program = """
import sys, retina_nets
for name in ("dt_net", "ma_dunet"):
    retina_nets.predict(retina_nets.create_model(name, True), sys.argv[1], working_diameter=128)
print(*sys.modules)
"""
    photo = Path(__file__).parents[1] / "examples" / "retina.jpg"
    run_python("-c", program, photo)  # Fills the kernel cache.
    modules = set(run_python("-c", program, photo).split())
    assert "numba" in modules
    assert not {"sympy", "torch._dynamo", "numba.np.linalg"} & modules
