"""Compiles a function that is only ever inlined as far as LLVM IR, and no further.

By default, Numba optimizes every function and generates machine code for it, and then does both again in each caller.
For an inlined function, the first round is wasted, and is about a third of a kernel's compile time.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class InlineCompiler(Compiler):  # type: ignore[misc]
    """A value for Numba's option `pipeline_class`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _InlineLibrary(self.state.targetctx.codegen(), "inline")


class _InlineLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Do nothing: the caller's module is optimized with this code in it."""

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # caches the copy that callers link in, before the linkage changes
        # LLVM emits no code for these functions. The module is still loaded, since Numba writes to a global in it.
        for function in self.get_defined_functions():
            function.linkage = "available_externally"
        super()._finalize_specific()
