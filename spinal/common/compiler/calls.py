"""Tells numba how a kernel calls one of Spinal's functions: linked into the caller, or as a part."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

from numba import types
from numba.core import cgutils
from numba.core.callconv import RETCODE_OK
from numba.core.errors import NumbaError
from numba.core.imputils import fix_returning_optional
from numba.core.typing.templates import AbstractTemplate, Signature, fold_arguments, infer_global
from numba.extending import lower_builtin

from spinal.common.compiler import parts
from spinal.common.compiler.keys import key_of
from spinal.common.compiler.linking import LazyLibrary, Part
from spinal.common.compiler.lowering import lower

_RESULTS = {bool: types.boolean, int: types.int64, float: types.float64, type(None): types.none}


class _InnerLibrary(LazyLibrary):
    """The code of an inner function. A function that numba compiles by itself can link it too."""

    def _ensure_finalized(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        parts.provide(self.all_parts())
        module = self.linked()
        for each in module.functions:
            if not each.is_declaration:
                each.linkage = "linkonce_odr"
        return module


def declare_inner(function: Callable[..., Any]) -> None:
    """Compile `function` once for each list of argument types, and link it into its callers."""
    lowered: dict[tuple[Any, ...], Any] = {}  # or the error, as numba asks many times

    def result_for(arguments: tuple[Any, ...]) -> Any:
        if arguments not in lowered:
            try:
                lowered[arguments] = lower(function, arguments, None, _InnerLibrary(function.__qualname__))
            except NumbaError as error:
                lowered[arguments] = error
        if isinstance(lowered[arguments], NumbaError):
            raise lowered[arguments]
        return lowered[arguments].signature.return_type

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = lowered[signature.args]
        context.add_linking_libs([callee.library])
        return _call(
            context, builder, context.declare_function(builder.module, callee.fndesc), signature, values
        )

    _declare(function, result_for, call)


def declare_part(function: Callable[..., Any]) -> None:
    """Call `function` by its key. Its result's type is the annotated one, so callers need not wait for it."""
    result = _RESULTS.get(get_type_hints(function).get("return", object))
    if result is None:
        raise TypeError(f"{function.__qualname__}: must be annotated to return bool, int, float or None")

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        part, convention = Part(function, signature.args, result), context.call_conv
        key = key_of(*part, "part")
        context.active_code_library.parts[key] = part
        kind = convention.get_function_type(result, signature.args)
        callee = cgutils.get_or_insert_function(builder.module, kind, key)
        return _call(context, builder, callee, signature, values)

    _declare(function, lambda _: result, call)


def _call(context: Any, builder: Any, callee: Any, signature: Any, values: Any) -> Any:
    """Generate a call, which passes on the callee's exception.

    numba's way takes far more code. Only a caller that may catch, or a result that may be None, needs it.
    """
    convention, result = context.call_conv, signature.return_type
    if getattr(builder, "may_catch", True) or isinstance(result, types.Optional):
        status, value = convention.call_function(builder, callee, result, signature.args, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return fix_returning_optional(context, builder, signature, status, value)
    returned = cgutils.alloca_once(builder, convention.get_return_type(result).pointee)
    passed = context.get_arg_packer(signature.args).as_arguments(builder, values)
    code = builder.call(callee, [returned, convention._get_excinfo_argument(builder.function), *passed])
    with cgutils.if_unlikely(builder, builder.icmp_signed("!=", code, RETCODE_OK)):
        builder.ret(code)
    return context.get_returned_value(builder, result, builder.load(returned))


def _declare(
    function: Callable[..., Any], result_for: Callable[[tuple[Any, ...]], Any], call: Callable[..., Any]
) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)

        def generic(self, given: Any, keywords: Any) -> Any:
            parameters = inspect.signature(function)
            arguments = fold_arguments(
                parameters,
                given,
                keywords,
                lambda _index, _parameter, kind: kind,
                lambda _index, _parameter, default: self.context.resolve_value_type(default),
                lambda _index, _parameter, kinds: types.StarArgTuple(kinds),
            )
            return Signature(result_for(arguments), arguments, None, parameters)

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(call)
