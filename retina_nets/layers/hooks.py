"""Detection of hooks, which a module that is replaced or bypassed would no longer call."""

from torch import nn
from torch.nn.modules import module as module_globals


def has_forward_hooks(module: nn.Module) -> bool:
    """Return whether `module` itself has a forward hook, or `forward` was replaced on it."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def has_global_forward_hooks() -> bool:
    """Return whether a forward hook is registered for all modules."""
    return bool(module_globals._global_forward_hooks or module_globals._global_forward_pre_hooks)
