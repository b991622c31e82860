"""Support for symbolic tracing with `torch.fx`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch.fx import Proxy


def register_fx_leaf[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `torch.fx` record a call to `function` as one node, and not trace its shape checks.

    Unlike `torch.fx.wrap`, this also holds in the modules that import `function` by name.
    """

    @wraps(function)
    def call_or_record(*args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Proxy):
                return argument.tracer.create_proxy("call_function", call_or_record, args, kwargs)
        return function(*args, **kwargs)

    return call_or_record
