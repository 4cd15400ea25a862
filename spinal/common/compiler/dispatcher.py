"""A kernel as Python calls it: numba's dispatcher, with Spinal's linking and cache."""

from collections.abc import Callable
from typing import Any

from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher
from numba.core.sigutils import normalize_signature

from spinal.common.compiler import parts, store
from spinal.common.compiler.keys import key_of
from spinal.common.compiler.linking import LazyLibrary, environments_of
from spinal.common.compiler.lowering import OPTIONS, FunctionCompiler
from spinal.common.compiler.progress import compilations


def dispatcher_of(function: Callable[..., Any]) -> Any:
    options = {**OPTIONS, "nopython": True, "nogil": True}
    dispatcher = CPUDispatcher(function, targetoptions=options, pipeline_class=_KernelCompiler)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


class _KernelLibrary(LazyLibrary):
    """The code of a kernel, which numba finalises."""

    _final_module: Any

    def finalize(self) -> None:
        self.parts = self.all_parts()
        parts.provide(self.parts)
        own = *self._final_module.functions, *self._final_module.global_variables
        self._final_module = self.optimised({each.name for each in own if _is_public(each)})
        self._finalize_final_module()
        for each in environments_of(self._final_module):
            self.codegen.set_env(each.env_name, each)


def _is_public(symbol: Any) -> bool:
    return not symbol.is_declaration and symbol.linkage.name in ("external", "common")


class _KernelCompiler(FunctionCompiler):
    """Compiles a kernel into a `_KernelLibrary`, and reports the wait."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(function.__qualname__)
        self.state.library.enable_object_caching()
        with compilations.running():
            compilations.expect(1)
            compiled = super().compile_extra(function)
            compilations.finish_one()
        return compiled


class _KernelCache(NullCache):  # type: ignore[misc]
    """Replaces the dispatcher's cache."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        calls, reduced = store.read(self._key(signature)) or ((), None)
        if reduced is None or not all(map(parts.load, calls)):
            return None
        compiled = CompileResult._rebuild(context, *reduced)
        compiled.library.parts = dict.fromkeys(calls)  # for a kernel that calls this one; all are loaded
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses that hold in this process only
            store.write(self._key(signature), ([*compiled.library.parts], compiled._reduce()))

    def _key(self, signature: Any) -> str:
        arguments, result = normalize_signature(signature)
        return key_of(self._function, arguments, result, "kernel")
