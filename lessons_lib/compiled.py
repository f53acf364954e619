"""Numba's `njit` with a disk cache that notices changes in imported modules."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _source_digest(module_name: str) -> str:
    """A hash of a module's source and of every library module that it takes a kernel or a tuple type from."""
    module = sys.modules[module_name]
    used = {
        value.__module__
        for value in list(vars(module).values())
        if isinstance(value, numba.core.dispatcher.Dispatcher | numba.core.extending._Intrinsic)
        or (isinstance(value, type) and issubclass(value, tuple))
    }
    digest = hashlib.sha256(Path(str(module.__file__)).read_bytes())
    for name in sorted(used - {module_name}):
        if name.startswith("lessons_lib."):
            digest.update(_source_digest(name).encode())
    return digest.hexdigest()[:10]


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        # Numba refreshes a cached kernel only when the kernel's own file changes, so after an upgrade it
        # would run old copies of the kernels that it calls. It names cache files after __qualname__.
        function.__qualname__ += f"_{_source_digest(function.__module__)}"
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))

    return decorate


#: Compile a function once, and keep the machine code for later processes.
kernel = _compiler()

#: The same for a function that allocates no array. Skipping reference counts makes tree walks several times faster.
lean_kernel = _compiler(_nrt=False)

#: A small lean kernel that is merged into its callers.
inline_kernel = _compiler(_nrt=False, forceinline=True)


@inline_kernel
def natural(index: int) -> int:
    """An index that is not negative. Told so, the compiler drops its check for counting from an array's end."""
    return index & (2**63 - 1)
