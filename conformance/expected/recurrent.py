"""A recurrence, with each step taken from the backend's own ``h``, so that errors do not compound.

What a backend does not show is an LSTM's ``c``, and the gradient that a gate lets through to the
step before. Those pass on element by element, by factors of at most 1, so their errors only add up.
All arrays are ``(T, N, ...)``, in the order in which the steps are taken.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.expected import activation as activations
from conformance.numerics.bounded import Bounded
from conformance.numerics.precisions import allows, in_tf32
from conformance.numerics.tolerances import storage
from spec_ref.kernels.rounding import ieee


def _product(a: Any, b: Any) -> Any:
    if allows("matmul", "tf32", a.dtype):
        a, b = in_tf32(a), in_tf32(b)
    return (_rows(a) @ b).reshape(*a.shape[:-1], -1).stored()


def _rows(a: Any) -> Any:
    return a.reshape(-1, a.shape[-1])


def _parts(a: Any, count: int) -> list[Any]:
    width = a.shape[-1] // count
    return [a[..., place * width : (place + 1) * width] for place in range(count)]


def _curve(function: str, x: Any) -> Any:
    if function == "relu":
        return np.maximum(x.stored(), 0)
    return activations.activation(x.stored(), function, 0, 0)


def _through(function: str, dy: Any, x: Any) -> Any:
    if function == "relu":
        return np.where(x > 0, dy, 0)
    return activations.activation_backward(dy, x, function, 0, 0)


def _carried(first: Any, keeps: Any, terms: Any) -> Any:
    """The values of ``value = keep * value + term``, with `first` in front of them."""
    values = [first]
    for keep, term in zip(keeps, terms, strict=True):
        values.append(((keep * values[-1]).stored() + term).stored())
    return np.stack(values)


def _own(values: np.ndarray) -> Bounded:
    """A backend may go on from a value that it had not yet rounded to 16 bits."""
    exact = Bounded.exact(values)
    if values.dtype.itemsize > 2:
        return exact
    return Bounded(exact.value, storage(values.dtype, np.abs(exact.value)), values.dtype)


class Steps:
    """One layer in one direction. `y` is the ``h`` due at each step, and `c` an LSTM's last."""

    @ieee
    def __init__(
        self,
        cell: str,
        weights: Mapping[str, np.ndarray],
        x: np.ndarray,
        first: list[np.ndarray],
        own_y: np.ndarray,
    ) -> None:
        """`cell` is ``"LSTM"``, ``"GRU"``, or an RNN's nonlinearity."""
        self._cell, self._x = cell, _own(x)
        self._weights = {name: Bounded.exact(values) for name, values in weights.items()}
        self._h = _own(np.concatenate([first[0][None], own_y[:-1]]))
        a, b = self._linear(self._x, "ih"), self._linear(self._h, "hh")
        if cell == "LSTM":
            i, f, g, o = self._gates = _parts(a + b, 4)
            terms = (_curve("sigmoid", i) * _curve("tanh", g)).stored()
            self._c = _carried(Bounded.exact(first[1]), _curve("sigmoid", f), terms)
            self.c = self._c[-1]
            self.y = (_curve("sigmoid", o) * _curve("tanh", self._c[1:])).stored()
            if "weight_hr" in weights:
                self.y = _product(self.y, self._weights["weight_hr"].transpose())
        elif cell == "GRU":
            (a_r, a_z, a_n), (b_r, b_z, self._b_n) = _parts(a, 3), _parts(b, 3)
            r, z = a_r + b_r, a_z + b_z
            n = a_n + (_curve("sigmoid", r) * self._b_n).stored()
            self._gates, new = [r, z, n], _curve("tanh", n)
            self.y = (new + (_curve("sigmoid", z) * (self._h - new).stored()).stored()).stored()
        else:
            self._gates = [a + b]
            self.y = _curve(cell, a + b)

    def _linear(self, x: Any, which: str) -> Any:
        y = _product(x, self._weights[f"weight_{which}"].transpose())
        bias = self._weights.get(f"bias_{which}")
        return y if bias is None else (y + bias).stored()

    @ieee
    def gradients(self, dy: np.ndarray, own_dx: np.ndarray) -> dict[str, Any]:
        """By name. With the identity as ``weight_ih``, `own_dx` is the gradient of the gates."""
        da = db = _product(Bounded.exact(own_dx), self._weights["weight_ih"])
        if self._cell == "GRU":
            dr, dz, dn = _parts(da, 3)
            db = np.concatenate([dr, dz, dn * _curve("sigmoid", self._gates[0])], -1)
        earlier = _product(db, self._weights["weight_hh"])
        dh = Bounded.exact(dy) + np.concatenate([earlier[1:], np.zeros_like(earlier[:1])])
        due, before = {"dh": earlier[0]}, self._h

        def backwards(keeps: Any, terms: Any) -> Any:
            return _carried(terms[-1], keeps[:0:-1], terms[-2::-1])[::-1]

        if self._cell == "LSTM":
            (i, f, g, o), keeps = self._gates, _curve("sigmoid", self._gates[1])
            dc = backwards(keeps, _through("tanh", dh * _curve("sigmoid", o), self._c[1:]))
            due["dc"] = dc[0] * keeps[0]
            gates = [
                _through("sigmoid", dc * _curve("tanh", g), i),
                _through("sigmoid", dc * self._c[:-1], f),
                _through("tanh", dc * _curve("sigmoid", i), g),
                _through("sigmoid", dh * _curve("tanh", self._c[1:]), o),
            ]
        elif self._cell == "GRU":
            (r, z, n), keeps = self._gates, _curve("sigmoid", self._gates[1])
            dh = backwards(keeps, dh)
            due["dh"] = due["dh"] + dh[0] * keeps[0]
            dn = _through("tanh", dh - dh * keeps, n)
            dz = _through("sigmoid", dh * (before - _curve("tanh", n)), z)
            gates = [_through("sigmoid", dn * self._b_n, r), dz, dn]
        else:
            gates = [_through(self._cell, dh, self._gates[0])]
        due["dx"] = _product(np.concatenate(gates, -1), self._weights["weight_ih"])
        for which, of_gates, source in (("ih", da, self._x), ("hh", db, before)):
            terms = _rows(of_gates).transpose()
            due[f"dweight_{which}_l0"] = _product(terms, _rows(source))
            due[f"dbias_{which}_l0"] = _product(terms, np.ones_like(_rows(source)[:, :1]))[:, 0]
        return {name: bounds.stored() for name, bounds in due.items()}
