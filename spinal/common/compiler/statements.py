"""Generates the LLVM code of a function's statements: numba's own way, with short cuts for the commonest.

The short cuts give the same results. They leave out the debugging text that numba prepares for each
statement, and the copies of an array's description that LLVM would have to remove again.
"""

from functools import cache
from types import CodeType, SimpleNamespace
from typing import Any

from numba import types
from numba.core import base, cgutils, ir, lowering
from numba.core.errors import NumbaError
from numba.np import arrayobj

base._has_loc = cache(base._has_loc)  # numba inspects an operation's signature at each use


class StatementLowering(lowering.Lower):  # type: ignore[misc]
    """Generates one function."""

    def pre_lower(self) -> None:
        super().pre_lower()
        self.builder.may_catch = _may_catch(self.func_ir.func_id.code)  # for `calls`

    def lower_block(self, block: Any) -> None:
        self.pre_block(block)
        for statement in block.body:
            self.loc = statement.loc
            try:
                self._lower_statement(statement)
            except NumbaError as error:
                error.add_context(f"lowering {statement} at {statement.loc}")
                raise
        self.post_block(block)

    def _lower_statement(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign):
            name = statement.target.name
            self.storevar(self.lower_assign(self.typeof(name), statement), name)
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem) and self._is_element(
            statement.target, statement
        ):
            kind = self.typeof(statement.target.name)
            value = self._cast_var(statement.value, self.fndesc.calltypes[statement].args[2])
            value = self.context.cast(
                self.builder, value, self.fndesc.calltypes[statement].args[2], kind.dtype
            )
            arrayobj.store_item(
                self.context, self.builder, kind, value, self._element(statement.target, statement)
            )
        else:
            self.lower_inst(statement)

    def lower_expr(self, result: Any, expression: Any) -> Any:
        if expression.op == "getattr" and isinstance(
            kind := self.typeof(expression.value.name), types.Record
        ):
            record, name = self.loadvar(expression.value.name), expression.attr
            if name in kind.fields and isinstance(result, types.NestedArray):
                return self._array_field(record, kind.offset(name), result)
            if name in kind.fields:
                value = arrayobj.record_getattr(self.context, self.builder, kind, record, name)
                return self.context.cast(self.builder, value, kind.typeof(name), result)
        if expression.op not in ("getitem", "static_getitem") or not self._is_element(
            expression.value, expression
        ):
            return super().lower_expr(result, expression)
        kind = self.typeof(expression.value.name)
        value = arrayobj.load_item(
            self.context, self.builder, kind, self._element(expression.value, expression)
        )
        return self.context.cast(self.builder, value, kind.dtype, result)

    def _array_field(self, record: Any, offset: int, kind: Any) -> Any:
        """Return an array that lies in a record. All but its address is constant."""
        model, element = self.context.data_model_manager[kind], self.context.get_data_type(kind.dtype)
        known = {
            "nitems": kind.nitems,
            "itemsize": kind.size,
            "shape": kind.shape,
            "strides": kind.strides,
        }
        array = model.get_value_type()([known.get(name) for name in model._fields])
        return model.set(
            self.builder, array, cgutils.get_record_member(self.builder, record, offset, element), "data"
        )

    def _is_element(self, array: Any, access: Any) -> bool:
        """Return whether this indexes a one-dimensional array by an integer."""
        kind, index = self.typeof(array.name), _index_of(access)
        if not (isinstance(kind, types.Array) and kind.ndim == 1 and isinstance(index, ir.Var)):
            return False
        return isinstance(self.typeof(index.name), types.Integer)

    def _element(self, array: Any, access: Any) -> Any:
        """Return a pointer to an element."""
        kind, value, index = self.typeof(array.name), self.loadvar(array.name), _index_of(access)
        model = self.context.data_model_manager[kind]
        fields = {name: model.get(self.builder, value, name) for name in ("data", "shape", "strides")}
        index_kind = types.intp if self.typeof(index.name).signed else types.uintp
        indices = (index_kind,), (self._cast_var(index, index_kind),)
        checked = self.context.enable_boundscheck
        return arrayobj.basic_indexing(
            self.context, self.builder, kind, SimpleNamespace(**fields), *indices, checked
        )[0]

    def lower_binop(self, result: Any, expression: Any, operator: Any) -> Any:
        if expression.static_lhs is not ir.UNDEFINED or expression.static_rhs is not ir.UNDEFINED:
            return super().lower_binop(result, expression, operator)
        typing, signature = self.context.typing_context, self.fndesc.calltypes[expression]
        operands = tuple(map(self._cast_var, (expression.lhs, expression.rhs), signature.args))
        function = typing.resolve_value_type(operator)
        generate = self.context.get_function(
            function, typing.resolve_function_type(function, signature.args, {})
        )
        return self.context.cast(
            self.builder, generate(self.builder, operands), signature.return_type, result
        )

    def _lower_call_normal(self, function: Any, call: Any, signature: Any) -> Any:
        values = self.fold_call_args(function, signature, call.args, call.vararg, call.kws)
        if signature.recvr:
            values = [self.loadvar(call.func.name), *values]
        return self.context.get_function(function, signature)(self.builder, values, self.loc)


def _may_catch(code: CodeType) -> bool:
    """Return whether a function has a `try`. Those that it defines count too, as numba inlines them."""
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return bool(code.co_exceptiontable) or any(map(_may_catch, nested))


def _index_of(access: Any) -> Any:
    """Return the variable that holds the index. A constant index has one too, as a rule."""
    return access.index if isinstance(access.index, ir.Var) else access.index_var
