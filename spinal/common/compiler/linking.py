"""Links a function with all that it calls, and optimises the whole once.

Left to itself, numba optimises each function and makes machine code of it, and does both again in every
caller, and in every caller of those.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba.core import codegen, config
from numba.core.environment import lookup_environment
from numba.core.registry import cpu_target

# LLVM would optimise a larger function again in each caller, to save a call that costs little beside it.
MOST_BLOCKS_INLINED = 12


class Part(NamedTuple):
    """A function that is compiled and cached on its own, with its numba types."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Any


class LazyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The code of one function, and references to what it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.parts: dict[str, Part] = {}  # that it calls, by key

    def add_llvm_module(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        builder = self._pass_builder()
        passes = llvm.create_new_module_pass_manager()
        # numba copies a record as one value, which LLVM would otherwise take apart byte by byte.
        passes.add_mem_copy_opt_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)
        for each in module.functions:
            if sum(1 for _ in each.blocks) > MOST_BLOCKS_INLINED:
                each.add_function_attribute("noinline")
        self._final_module.link_in(module)

    def add_linking_library(self, library: Any) -> None:
        self._linking_libraries.append(library)

    def all_parts(self) -> dict[str, Part]:
        """Return the parts that this function calls, itself or through the functions that it links."""
        return {
            key: part for each in self._reached(set()) for key, part in getattr(each, "parts", {}).items()
        }

    def linked(self) -> Any:
        """Return a new LLVM module with this function and all that it calls, except parts."""
        module = self._final_module.clone()
        for each in list(self._reached(set()))[1:]:
            is_lazy = isinstance(each, LazyLibrary) and not each._finalized
            module.link_in(each._final_module if is_lazy else each._get_module_for_linking(), preserve=True)
        return module

    def _reached(self, seen: set[object]) -> Iterator[Any]:
        yield self
        for each in () if self._finalized else self._linking_libraries:
            if each not in seen:
                seen.add(each)
                yield from each._reached(seen) if isinstance(each, LazyLibrary) else [each]

    def optimised(self, exported: set[str]) -> Any:
        """Return the linked module after optimisation. Only the `exported` symbols are sure to remain."""
        module = self.linked()
        for each in module.functions:
            if not each.is_declaration and each.name not in exported:
                each.linkage = "internal"
        for each in module.global_variables:
            if each.linkage == llvm.Linkage.common and each.name not in exported:
                each.linkage = "linkonce_odr"  # an environment, which is dropped unless the code prints
        builder = self._pass_builder()
        builder.getModulePassManager().run(module, builder)
        module.verify()
        return module

    def _pass_builder(self) -> Any:
        """Return LLVM's optimiser, set to keep loops small. They are short, and run from cold caches."""
        options = llvm.create_pipeline_tuning_options(int(config.OPT))
        options.loop_unrolling = options.loop_interleaving = False
        options.loop_vectorization = options.slp_vectorization = False
        return llvm.create_pass_builder(self._codegen._tm, options)


def environments_of(module: Any) -> list[Any]:
    """Return numba's environments that a module uses. Each must be set before its code runs."""
    found = (lookup_environment(each.name) for each in module.global_variables)
    return [each for each in found if each is not None]
