"""Calling a function where a module is expected: a declared function, or a module's other forms."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model import signatures
from conformance.model.layer_spec import Form


def bound(
    kit: Kit, path: str, form: Form | None, named: Mapping[str, Any], training: bool = True
) -> Callable[..., Any]:
    """A function of the inputs alone."""
    if form is not None:
        parameters = inspect.signature(form).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        named = {name: value for name, value in named.items() if takes_all or name in parameters}
        named |= {"training": training} if "training" in parameters else {}

    def call(*inputs: Any) -> Any:
        if form is None:
            return attrgetter(path)(kit.flow)(*inputs, **named)
        return form(kit.flow, *inputs, **named)

    call.__name__ = kit.call_text(path, (), named) if named else path
    return call


def without_defaults(kit: Kit, form: Form | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the options that have the class's defaults, so that the form's own are tried."""
    documented = signatures.documented(kit.class_name, "__init__")
    defaults = {n: p.default for n, p in documented.parameters.items()} if documented else {}
    for name, parameter in inspect.signature(form).parameters.items() if form else ():
        if parameter.default is parameter.empty:
            defaults.pop(name, None)
    return {
        name: value
        for name, value in options.items()
        if name not in defaults or not np.all(np.array(value, object) == defaults[name])
    }


def as_module(kit: Kit, options: Mapping[str, Any]) -> Any:
    """The case's function, with these options."""
    function = bound(kit, kit.subject.path, kit.subject.call, options)
    module = type("Function", (kit.nn.Module,), {"forward": staticmethod(function)})()
    vars(module)["options"] = options
    return kit.named(module, function.__name__)


def of_the_call(kit: Kit) -> Collection[str]:
    """The names of the options that a module takes in its call, and not in its constructor."""
    return inspect.signature(kit.subject.call).parameters if kit.subject.call else ()


def calling(kit: Kit, module: Any, options: Mapping[str, Any]) -> Any:
    """A function of the inputs alone. As a rule that is the module itself."""
    if kit.subject.call is None or not kit.subject.is_module:
        return module
    own = {name: value for name, value in options.items() if name in of_the_call(kit)}
    call = bound(kit, "", kit.subject.call, own | {"module": module})
    call.__name__ = kit.text(module) + kit.call_text(" with ", (), own) * bool(own)
    vars(call)["__wrapped__"] = module
    return call
