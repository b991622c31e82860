"""Checks for optional dependencies."""

from importlib.util import find_spec

_MODULES_BY_EXTRA = {
    "train": ("matplotlib",),
    "evaluate": ("matplotlib",),
    "export": ("onnx", "onnxscript"),
    "encoders": ("timm",),
}


def require_extra(extra: str) -> None:
    """Raise `ModuleNotFoundError` with the install command, unless `extra` is installed."""
    if missing := [name for name in _MODULES_BY_EXTRA[extra] if find_spec(name) is None]:
        raise ModuleNotFoundError(
            f"The '{extra}' extra is required ({', '.join(missing)} not found). "
            f'In the retina-nets directory, run: pip install ".[{extra}]"'
        )
