"""Turns one Python function into LLVM code that is not optimised yet.

The passes are numba's own, without the work that kernels have no use for.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import CodeType
from typing import Any

from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.ir_utils import build_definitions
from numba.core.registry import cpu_target

from spinal.common.compiler.statements import StatementLowering

# Without numba's runtime a kernel cannot allocate, and pays for no reference counts.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def lower(function: Callable[..., Any], arguments: Sequence[Any], result: Any, library: Any) -> Any:
    """Add a function's code to `library`, and return numba's `CompileResult`. `result` may be None."""
    contexts = cpu_target.typing_context, cpu_target.target_context
    flags = _flags().copy()
    return compiler.compile_extra(
        *contexts, function, tuple(arguments), result, flags, {}, library, FunctionCompiler
    )


@cache
def _flags() -> Any:
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {**OPTIONS, "nopython": True, "no_cpython_wrapper": True})
    flags.no_compile = True
    return flags


class FunctionCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """Compiles one function."""

    def define_pipelines(self) -> list[Any]:
        self.state.typingctx = self.state.targetctx.typing_context = _remembering_context()
        return [_Passes("spinal")]


class _Passes(PassManager):  # type: ignore[misc]
    """Runs the passes bare. numba would describe every argument's type in words before each."""

    def run(self, state: Any) -> None:
        for each in _passes_for(state):
            instance = each()
            instance.analysis = {each: None}  # one pass looks this up, and does not use it
            instance.run_pass(state)


def _passes_for(state: Any) -> Iterator[Any]:
    """Yield the passes of numba's nopython pipeline that this function needs, each after the last has run."""
    code = state.func_id.code
    yield from (untyped_passes.TranslateByteCode, untyped_passes.FixupArgs)
    has_closures = any(isinstance(each, CodeType) for each in code.co_consts)
    if has_closures or state.func_id.is_generator:
        yield untyped_passes.IRProcessing  # otherwise `GenericRewrites` does the same in time
    if has_closures:
        yield untyped_passes.InlineClosureLikes
    yield from (untyped_passes.RewriteSemanticConstants, untyped_passes.DeadBranchPrune)
    yield from (untyped_passes.GenericRewrites, untyped_passes.RewriteDynamicRaises)
    if has_closures:
        yield untyped_passes.MakeFunctionToJitFunction
    yield from (untyped_passes.FindLiterallyCalls, untyped_passes.LiteralUnroll)
    yield from (untyped_passes.ReconstructSSA, untyped_passes.LiteralPropagationSubPipelinePass)
    yield typed_passes.NopythonTypeInference
    yield typed_passes.PreLowerStripPhis if state.func_id.is_generator else _StripPhis
    yield typed_passes.InlineOverloads
    if any(isinstance(each, types.StringLiteral) for each in state.typemap.values()):
        yield typed_passes.NopythonRewrites  # for a record's field that is named by a variable
    yield typed_passes.NoPythonSupportedFeatureValidation
    if state.func_id.is_generator:
        yield typed_passes.IRLegalization  # otherwise it only marks where to free variables
    yield from (_Lowering, typed_passes.NoPythonBackend)


@cache
def _remembering_context() -> Any:
    """Return numba's typing context, but with a memory: type inference asks each question many times."""
    shared = cpu_target.typing_context
    context, signatures = copy.copy(shared), dict[object, Any]()

    def resolve_function_type(function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or not all(isinstance(each, types.Type) for each in arguments):
            return shared.resolve_function_type(function, arguments, keywords)
        key = function, *arguments
        if signatures.get(key) is None:
            signatures[key] = shared.resolve_function_type(function, arguments, keywords)
        return signatures[key]

    context.resolve_function_type = resolve_function_type
    return context


class _StripPhis(typed_passes.PreLowerStripPhis):  # type: ignore[misc]
    """numba's pass, without working out the variables' lifetimes again. Only a generator needs them."""

    def run_pass(self, state: Any) -> None:
        state.func_ir = self._strip_phi_nodes(state.func_ir)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)


class _Lowering(typed_passes.BaseNativeLowering):  # type: ignore[misc]
    """The pass that runs `StatementLowering`."""

    _name = "spinal_lowering"
    lowering_class = StatementLowering
