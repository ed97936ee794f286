"""Module, the base of every layer."""

from __future__ import annotations

import textwrap
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from spec_ref.core import hooks
from spec_ref.core.autograd import Node
from spec_ref.core.creation import empty_like
from spec_ref.core.devices import DeviceLike, as_device
from spec_ref.core.hooks import Hook, Hooks, RemovableHandle
from spec_ref.core.memory_format import MemoryFormat
from spec_ref.core.tensor import Tensor
from spec_ref.nn import backward_hooks, conversion, state_dicts
from spec_ref.nn.parameter import Parameter
from spec_ref.nn.params_group import ContiguousParamsGroup

M = TypeVar("M", bound="Module")
V = TypeVar("V", bound=Hashable)

_SLOT_REGISTRIES = ("_parameters", "_buffers", "_modules")
_HOOK_REGISTRIES = (
    "_forward_pre_hooks",
    "_forward_hooks",
    "_backward_hooks",
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
)


class Module:
    """A tree of layers with their parameters and buffers. Subclass it and write `forward`."""

    _grad_t = tuple[Tensor, ...] | Tensor
    """The type of the gradients that a backward hook is given."""

    _forward_pre_hooks: Hooks
    _forward_hooks: Hooks
    _backward_hooks: Hooks
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks

    def __init__(self) -> None:
        self.training = True
        self.cpg: ContiguousParamsGroup | None = None
        self._parameters: OrderedDict[str, Parameter | None] = OrderedDict()
        self._buffers: OrderedDict[str, Tensor | None] = OrderedDict()
        self._modules: OrderedDict[str, Module | None] = OrderedDict()
        self._non_persistent_buffers_set: set[str] = set()
        self._reset_hooks()

    def _reset_hooks(self) -> None:
        vars(self).update({registry: OrderedDict() for registry in _HOOK_REGISTRIES})
        self._is_full_backward_hook: bool | None = None

    # Attributes

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or with None an empty slot for one."""
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. Only a persistent buffer is in `state_dict`."""
        self._register("_buffers", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child, or with None an empty slot for one."""
        self._register("_modules", name, module, Module)

    def _register(self, registry: str, name: str, value: object, kind: type) -> None:
        slots = self._slots(registry, name)
        if not isinstance(name, str):
            raise TypeError(f"a name must be a str, got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a name cannot be empty or hold a dot, got {name!r}")
        if name not in slots and hasattr(self, name):
            raise KeyError(f"{name!r} is already an attribute of another kind")
        slots[name] = _slot_value(name, value, kind)

    def _slots(self, registry: str, name: str) -> dict[str, Any]:
        if registry not in vars(self):
            raise AttributeError(f"call Module.__init__() before giving a module {name!r}")
        return vars(self)[registry]

    def _evict(self, name: str, *registries: str) -> None:
        vars(self).pop(name, None)
        self._non_persistent_buffers_set.discard(name)
        for registry in registries:
            vars(self)[registry].pop(name, None)

    def __setattr__(self, name: str, value: Any) -> None:
        """Register a parameter or a module; fill an existing slot; or set a plain attribute."""
        attributes = vars(self)
        if isinstance(value, Parameter):
            self._slots("_parameters", name)
            self._evict(name, "_buffers", "_modules")
            self.register_parameter(name, value)
        elif name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module):
            children = self._slots("_modules", name)
            self._evict(name, "_buffers")
            children[name] = value
        elif name in attributes.get("_modules", ()):
            self._modules[name] = _slot_value(name, value, Module)
        elif name in attributes.get("_buffers", ()):
            self._buffers[name] = _slot_value(name, value, Tensor)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        """Find a parameter, buffer or child."""
        attributes = self.__dict__
        for registry in _SLOT_REGISTRIES:
            slots = attributes.get(registry, ())
            if name in slots:
                return slots[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def _slot(self, name: str) -> Any:
        """As ``getattr``, without the failed search that comes before `__getattr__`."""
        slots = self._parameters if name in self._parameters else self._buffers
        return slots[name] if name in slots else getattr(self, name)

    def __delattr__(self, name: str) -> None:
        """Remove a slot of any kind, or a plain attribute."""
        if any(name in vars(self).get(registry, ()) for registry in _SLOT_REGISTRIES):
            self._evict(name, *_SLOT_REGISTRIES)
        else:
            super().__delattr__(name)

    # Traversal

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct children and their names, each child once."""
        yield from _first_occurrences(self._modules.items())

    def children(self) -> Iterator[Module]:
        """The direct children, each once."""
        for _, child in self.named_children():
            yield child

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = ""
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first; those in `memo` are passed over."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name))

    def modules(self) -> Iterator[Module]:
        """This module and all below it, parents first, each once."""
        for _, module in self.named_modules():
            yield module

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, V | None]]],
        prefix: str = "",
        recurse: bool = True,
    ) -> Iterator[tuple[str, V]]:
        """The ``(name, value)`` pairs that the function gives for each module, without repeats."""
        modules = self.named_modules(prefix=prefix) if recurse else [(prefix, self)]
        yield from _first_occurrences(
            (_dotted(path, name), value)
            for path, module in modules
            for name, value in get_members_fn(module)
        )

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under its first dotted name."""
        yield from self._named_members(lambda module: module._parameters.items(), prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, a parent's before its children's."""
        for _, parameter in self.named_parameters(recurse=recurse):
            yield parameter

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, persistent or not, under its first dotted name."""
        yield from self._named_members(lambda module: module._buffers.items(), prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once, a parent's before its children's."""
        for _, buffer in self.named_buffers(recurse=recurse):
            yield buffer

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path; the empty path is this module."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise TypeError(
                    f"{name!r} in {target!r} is a {type(module).__name__}, not a Module"
                )
        return module

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        found = getattr(self.get_submodule(path), name)
        if not isinstance(found, Parameter):
            raise TypeError(f"{target!r} is a {type(found).__name__}, not a Parameter")
        return found

    def apply(self: M, fn: Callable[[Module], object]) -> M:
        """Call `fn` on each module, children first."""
        self._drop_params_group()
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self: M, mode: bool = True) -> M:
        """Set `training` here and below."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: M) -> M:
        """The same as ``train(False)``."""
        return self.train(False)

    # Text

    def _get_name(self) -> str:
        """The name that `repr` shows."""
        return type(self).__name__

    def extra_repr(self) -> str:
        """Override this to show a module's settings in `repr`."""
        return ""

    def __repr__(self) -> str:
        """The name, the settings, and each child slot."""
        return self._text([f"({name}): {child!r}" for name, child in self._modules.items()])

    def _shallow_repr(self) -> str:
        """`repr` without the children."""
        return self._text([])

    def _text(self, children: list[str]) -> str:
        extra = self.extra_repr()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children)
        return f"{self._get_name()}(\n{textwrap.indent(body, '  ', lambda line: True)}\n)"

    # Calling

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the module itself, so that its hooks run too."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the pre-hooks, `forward` and the forward hooks, and attach the backward hooks."""
        if not (self._forward_pre_hooks or self._forward_hooks or self._backward_hooks):
            output = self.forward(*args, **kwargs)
            # forward itself may have registered a hook.
            return self._hooked_output(args, output) if self._forward_hooks else output

        full, non_full = self._get_backward_hooks()
        for hook in list(self._forward_pre_hooks.values()):
            answer = hook(self, args)
            if answer is not None:
                args = answer if isinstance(answer, tuple) else (answer,)

        if full:
            watch = backward_hooks.FullHooks(self, full)
            args = watch.inputs(args)
        output = self._hooked_output(args, self.forward(*args, **kwargs))
        if full:
            output = watch.outputs(output)
        if non_full and (grad_fn := backward_hooks.attach_non_full(self, non_full, output)):
            self._maybe_warn_non_full_backward_hook(args, output, grad_fn)
        return output

    def _hooked_output(self, args: tuple[Any, ...], output: Any) -> Any:
        for hook in list(self._forward_hooks.values()):
            answer = hook(self, args, output)
            if answer is not None:
                output = answer
        return output

    def register_forward_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, args)`` before `forward`; an answer replaces the arguments."""
        return hooks.register(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, args, output)`` after `forward`; an answer replaces the output."""
        return hooks.register(self._forward_hooks, hook)

    # Gradients

    def register_full_backward_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, grad_input, grad_output)`` once the inputs' gradients are known.

        There is an entry for each positional argument and each output. An answer replaces
        ``grad_input``.
        """
        return self._register_backward(hook, full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """Deprecated: the hook sees the gradients of the module's last operation only."""
        return self._register_backward(hook, full=False)

    def _register_backward(self, hook: Hook, full: bool) -> RemovableHandle:
        if self._is_full_backward_hook not in (None, full):
            raise RuntimeError(
                "a module takes register_backward_hook or register_full_backward_hook, not both"
            )
        handle = hooks.register(self._backward_hooks, hook)
        self._is_full_backward_hook = full
        return handle

    def _get_backward_hooks(self) -> tuple[list[Hook], list[Hook]]:
        """The full backward hooks, and the others."""
        registered = list(self._backward_hooks.values())
        return (registered, []) if self._is_full_backward_hook else ([], registered)

    def _maybe_warn_non_full_backward_hook(self, args: Any, res: Any, grad_fn: Node) -> None:
        """Warn if `grad_fn` alone does not take `args` to `res`, as a non-full hook assumes."""
        reason = backward_hooks.why_incomplete(args, res, grad_fn)
        if reason is not None:
            warnings.warn(
                f"a non-full backward hook will miss some gradients, because {reason}; "
                "use register_full_backward_hook",
                stacklevel=3,
            )

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Freeze or unfreeze every parameter."""
        for name, parameter in self.named_parameters():
            if requires_grad and not parameter.is_floating_point():
                raise RuntimeError(f"{name} is {parameter.dtype}, so it cannot require a gradient")
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Zero the parameters' gradients in place, or drop them."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.detach().zero_()

    def make_contiguous_params_group(self) -> None:
        """Pack the trainable parameters and their gradients into flat tensors, kept in `cpg`."""
        self.cpg = ContiguousParamsGroup(self.parameters())

    def _drop_params_group(self) -> None:
        if self.cpg is not None:
            warnings.warn(
                "this may separate the parameters from their contiguous group, so cpg is reset; "
                "call make_contiguous_params_group() again afterwards",
                stacklevel=3,
            )
            self.cpg = None

    # State

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted name, detached unless `keep_vars`."""
        state = state_dicts.new_state_dict() if destination is None else destination
        metadata = {"version": state_dicts.VERSION}
        if hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]] = metadata
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(state, f"{prefix}{name}.", keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            answer = hook(self, state, prefix, metadata)
            if answer is not None:
                state = answer
        return state

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Write this module's own tensors."""
        for name, tensor in state_dicts.own_state(self).items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, prefix, keep_vars)`` before this module's entries are written."""
        return hooks.register(self._state_dict_pre_hooks, hook)

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, state, prefix, local_metadata)`` after its subtree is written."""
        return hooks.register(self._state_dict_hooks, hook)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> state_dicts.IncompatibleKeys:
        """Copy values in. If `strict`, missing and unexpected keys are errors.

        One RuntimeError at the end lists every problem; what fitted stays loaded.
        """
        return state_dicts.load_tree(self, state_dict, strict)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors, adding problems to the three lists."""
        problems = (missing_keys, unexpected_keys, error_msgs)
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, *problems)
        own = {prefix + name: tensor for name, tensor in state_dicts.own_state(self).items()}
        error_msgs.extend(state_dicts.load_tensors(own, state_dict))
        if strict:
            children = tuple(f"{prefix}{n}." for n, c in self._modules.items() if c is not None)
            missing_keys.extend(key for key in own if key not in state_dict)
            unexpected_keys.extend(
                key
                for key in state_dict
                if key.startswith(prefix) and key not in own and not key.startswith(children)
            )

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        """Give the hook the arguments of `_load_from_state_dict`, after the module if asked."""
        if with_module:
            hook = _with_weak_module(hooks.checked_hook(hook), weakref.ref(self))
        return hooks.register(self._load_state_dict_pre_hooks, hook)

    # Conversion

    def _apply(self: M, fn: Callable[[Tensor], Tensor]) -> M:
        """Convert each distinct parameter, gradient and buffer with `fn`, children first."""
        self._drop_params_group()
        convert = fn if isinstance(fn, conversion.Once) else conversion.Once(fn)
        for child in self.children():
            child._apply(convert)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                self._parameters[name] = convert.parameter(parameter)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = convert.buffer(buffer)
        return self

    def to(self: M, *args: Any, **kwargs: Any) -> M:
        """Move every tensor and cast the floating ones.

        Takes ``(device)``, ``(dtype)``, ``(device, dtype)`` or ``(tensor)``, each also by keyword,
        and ``memory_format=``. None means unchanged.
        """
        device, dtype, memory_format = conversion.parse_to(args, kwargs)
        if device is not None or dtype is not None:
            self._apply(lambda t: t.to(device, dtype if t.is_floating_point() else None))
        if memory_format is not None:
            self._to_memory_format(memory_format)
        return self

    def cpu(self: M) -> M:
        """Move every tensor to the CPU."""
        return self._apply(lambda t: t.cpu())

    def cuda(self: M, device: DeviceLike | None = None) -> M:
        """Move every tensor to a GPU; an int is its index."""
        return self._apply(lambda t: t.cuda(device))

    def half(self: M) -> M:
        """Cast the floating tensors to float16."""
        return self._apply(lambda t: t.half() if t.is_floating_point() else t)

    def float(self: M) -> M:
        """Cast the floating tensors to float32."""
        return self._apply(lambda t: t.float() if t.is_floating_point() else t)

    def double(self: M) -> M:
        """Cast the floating tensors to float64."""
        return self._apply(lambda t: t.double() if t.is_floating_point() else t)

    def to_empty(self: M, *, device: DeviceLike) -> M:
        """Give every tensor new storage on `device`, with unspecified values."""
        target = as_device(device)
        return self._apply(lambda t: empty_like(t, device=target))

    def to_memory_format(self, memory_format: MemoryFormat) -> None:
        """Override this in a layer that has a layout to change."""

    def _to_memory_format(self: M, memory_format: MemoryFormat) -> M:
        """Call `to_memory_format` on each module, children first."""
        for child in self.children():
            child._to_memory_format(memory_format)
        self.to_memory_format(memory_format)
        return self

    def to_global(self: M, placement: Any = None, sbp: Any = None) -> M:
        """Make every tensor global. Local parameters are replaced by new objects."""
        # Checked beforehand, so that a refusal cannot leave the module half converted.
        for tensor in (*self.parameters(), *self.buffers()):
            tensor._checked_layout(placement, sbp)
        return self._apply(lambda t: t.to_global(placement, sbp))

    def to_local(self: M) -> M:
        """Make every tensor local. The parameters are replaced by new objects."""
        for tensor in (*self.parameters(), *self.buffers()):
            tensor._require_layout("to_local")
        return self._apply(lambda t: t.to_local())

    def to_consistent(self, *args: Any, **kwargs: Any) -> None:
        """Removed; use `to_global`."""
        raise RuntimeError(".to_consistent has been removed, please use .to_global instead")

    # Copying

    def __getstate__(self) -> dict[str, Any]:
        """The attributes for a pickle or a copy, without hooks or a parameter group."""
        if any(vars(self)[registry] for registry in _HOOK_REGISTRIES):
            warnings.warn(f"the copy of {self._get_name()} will not have its hooks", stacklevel=2)
        dropped = (*_HOOK_REGISTRIES, "_is_full_backward_hook")
        return {name: v for name, v in vars(self).items() if name not in dropped} | {"cpg": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take the attributes that `__getstate__` gave, and start with no hooks."""
        vars(self).update(state)
        self._reset_hooks()


def _slot_value(name: str, value: Any, kind: type) -> Any:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name!r} takes a {kind.__name__} or None, got {type(value).__name__}")
    return value


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _first_occurrences(pairs: Iterable[tuple[str, V | None]]) -> Iterator[tuple[str, V]]:
    seen: set[V] = set()
    for name, value in pairs:
        if value is not None and value not in seen:
            seen.add(value)
            yield name, value


def _with_weak_module(hook: Hook, reference: weakref.ref[Module]) -> Hook:
    def call(*arguments: Any) -> Any:
        module = reference()
        if module is None:
            raise RuntimeError("the module that this hook was registered on no longer exists")
        return hook(module, *arguments)

    return call
