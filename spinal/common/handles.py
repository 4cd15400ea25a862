"""Named tuples of arrays and records, handed to kernels as one pointer.

numba passes a tuple by value: it unpacks every array on each call from Python, and copies them all on each
call between functions. Through a handle, kernels read the same fields, at the cost of one load.
"""

import hashlib
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

_WORDS = 4  # for each member: its address, then its shape
_TYPES: dict[object, Any] = {}
_WORD = ir.IntType(64)
_METHODS: dict[Callable[..., Any], type] = {}  # that kernels may call, each with its typing template


class HandleType(types.Type):  # type: ignore[misc]
    """The numba type of a `Handle`."""

    def __init__(self, tuple_class: type, members: dict[str, Any]) -> None:
        self.members = members
        attributes = vars(tuple_class).items()
        self.methods = {name: each for name, each in attributes if callable(each) and each in _METHODS}
        # numba names compiled code after its types, so two different types must not share a name.
        origin = tuple_class.__module__, tuple_class.__qualname__
        digest = hashlib.sha256(
            repr((origin, [(name, each.name) for name, each in members.items()])).encode()
        )
        super().__init__(f"{tuple_class.__name__}_{digest.hexdigest()[:16]}")
        self._key = self.name, tuple(members.items()), tuple(self.methods.values())

    @property
    def key(self) -> object:
        return self._key

    def __hash__(self) -> int:
        return hash(self.name)  # numba hashes types all the time, and the key is large


class Handle:
    """A named tuple, passed to a kernel by pointer. Members are contiguous arrays, records or such tuples."""

    def __init__(self, bundle: Any) -> None:
        self.address: int
        self._members = [Handle(each) if isinstance(each, tuple) else each for each in bundle]
        self._words = np.zeros((len(bundle), _WORDS), np.int64)
        for words, member in zip(self._words, self._members, strict=True):
            if isinstance(member, Handle):
                words[0] = member.address
                continue
            if not member.flags.c_contiguous:
                raise ValueError(f"{type(bundle).__name__} holds an array with gaps")
            words[: 1 + member.ndim] = np.frombuffer(member, np.uint8).ctypes.data, *member.shape
        self.address = self._words.ctypes.data
        member_types = dict(zip(bundle._fields, map(_type_of, self._members), strict=True))
        self._numba_type_ = HandleType(type(bundle), member_types)


def _type_of(member: Any) -> Any:
    """Return a member's numba type. It is cached, because numba is slow to work out a record's type."""
    if isinstance(member, Handle):
        return member._numba_type_
    key = type(member), member.dtype, member.ndim, member.flags.writeable, member.flags.aligned
    if key not in _TYPES:
        _TYPES[key] = numba.typeof(member)
    return _TYPES[key]


def _model(manager: Any, kind: HandleType) -> Any:
    return models.PrimitiveModel(manager, kind, _WORD.as_pointer())


def _unbox(_kind: HandleType, handle: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(handle, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(context.builder.bitcast(pointer, _WORD.as_pointer()))


class _MemberTypes(AttributeTemplate):  # type: ignore[misc]
    """Tells numba the type of each attribute of a handle."""

    key = HandleType

    def generic_resolve(self, kind: HandleType, name: str) -> Any:
        if name in kind.methods:
            return types.BoundFunction(_METHODS[kind.methods[name]], kind)
        return kind.members.get(name)


def declare_method(function: Callable[..., Any]) -> None:
    """Compile `handle.function(...)` as `function(handle, ...)`, which numba must know as a function."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = ("method", function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            callee = self.context.resolve_value_type(function)
            return self.context.resolve_function_type(callee, (self.this, *arguments), keywords).as_method()

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = context.typing_context.resolve_value_type(function)
        signature = context.typing_context.resolve_function_type(callee, signature.args, {})
        return context.get_function(callee, signature)(builder, arguments)

    _METHODS[function] = Template
    lower_builtin(Template.key, HandleType, types.VarArg(types.Any))(lower)


def _load_member(context: Any, builder: Any, kind: HandleType, words: Any, name: str) -> Any:
    """Generate the code that reads one member of a handle."""

    def load(offset: int) -> Any:
        word = builder.load(cgutils.gep(builder, words, _WORDS * list(kind.members).index(name) + offset))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word

    member = kind.members[name]
    if not isinstance(member, types.Array):
        return builder.inttoptr(load(0), context.get_value_type(member))
    model = context.data_model_manager[member]
    shape = [load(1 + axis) for axis in range(member.ndim)]
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(member.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    fields = {
        "nitems": reduce(builder.mul, shape),
        "itemsize": strides[-1],
        "data": builder.inttoptr(load(0), context.get_data_type(member.dtype).as_pointer()),
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }
    array = model.get_value_type()(None)
    for field, value in fields.items():
        array = model.set(builder, array, value, field)
    return array


register_model(HandleType)(_model)
unbox(HandleType)(_unbox)
infer_getattr(_MemberTypes)
lower_getattr_generic(HandleType)(_load_member)
