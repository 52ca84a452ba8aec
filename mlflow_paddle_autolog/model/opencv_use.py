"""Whether the user's code has OpenCV at hand, whose pictures are in BGR order."""

import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..export.copying.users_code import codes_in, home_of, is_installed


def _names_opencv(value: Any) -> bool:
    if type(value) in (ModuleType, BuiltinFunctionType):
        return value.__name__ in ("cv2", "imread", "imdecode")
    is_own_class = issubclass(type(value), type) and not is_installed(home_of(value))
    functions = [
        x for x in (vars(value).values() if is_own_class else [value]) if type(x) is FunctionType
    ]
    own = (each for each in functions if not is_installed(home_of(each)))
    return any("cv2" in code.co_names for each in own for code in codes_in(each.__code__))


def is_near(kind: type) -> bool:
    """In the script, in the data set's module, or in a module of the user's that those use."""
    if "cv2" not in sys.modules or kind.__module__.startswith("paddle."):
        return False

    def values_in(names: Iterable[str]) -> list[Any]:
        return [
            v for name in names if name in sys.modules for v in vars(sys.modules[name]).values()
        ]

    near = values_in({"__main__", kind.__module__})
    used = {
        v.__name__ if type(v) is ModuleType else home_of(v)
        for v in near
        if issubclass(type(v), (ModuleType, FunctionType, type))
    }
    return any(map(_names_opencv, near + values_in(n for n in used if not is_installed(n))))
