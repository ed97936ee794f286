"""Choosing an execution provider, and opening a session on it alone."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass
from typing import Any

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from spec_ref import BackendUnavailable, UnsupportedOperator

CPU = "CPUExecutionProvider"
# ONNX Runtime has no type of error for a graph that a provider leaves to the CPU.
REFUSAL = "fallback to CPU EP has been explicitly disabled"
FATAL_ONLY = 4
# The one option that is the backend's own, and its values in the order of preference.
HARDWARE, KINDS = "hardware", ("npu", "gpu", "cpu")


def _short_name(name: str) -> str:
    return name.lower().removesuffix("executionprovider")


def _plugin_devices(name: str) -> dict[str, Any]:
    """The first of each kind that a plug-in offers. A provider that is built in has none."""
    return {
        device.device.type.name.lower(): device
        for device in reversed(onnxruntime.get_ep_devices())
        if device.ep_name == name and "library_path" in device.ep_metadata
    }


def _options(text: str) -> dict[str, str]:
    options = {}
    # A value may have commas of its own, as in device_type=HETERO:NPU,GPU.
    for option in re.split(r",\s*(?=[\w.]+=)", text) if text else ():
        if not (match := re.fullmatch(r"([\w.]+)=(.*)", option, re.DOTALL)):
            raise BackendUnavailable(
                f"a provider's option is written KEY=VALUE, as in cuda:device_id=1; got {option!r}"
            )
        options[match[1]] = match[2]
    return options


@dataclass(frozen=True)
class Provider:
    name: str
    options: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, device: str) -> Provider:
        """From ``NAME`` or ``NAME:KEY=VALUE,KEY=VALUE``."""
        name, _, text = device.partition(":")
        available = {_short_name(p): p for p in onnxruntime.get_available_providers()}
        if (found := available.get(_short_name(name))) is None:
            listed = ", ".join(f"{short} ({full})" for short, full in available.items())
            raise BackendUnavailable(
                f"ONNX Runtime {onnxruntime.__version__} has no execution provider {name!r} here; "
                f"the available ones are {listed}"
            )
        options, devices = _options(text), _plugin_devices(found)
        if devices or HARDWARE in options:
            kind = options.get(HARDWARE) or min(devices, key=KINDS.index, default="")
            if kind.lower() not in devices:
                offered = f"offers {', '.join(devices)}" if devices else "is not a plug-in"
                raise BackendUnavailable(f"{HARDWARE}={kind} is not available: {found} {offered}")
            options[HARDWARE] = kind.lower()
        return cls(found, tuple(options.items()))

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.options)
        return f"{self.name} ({options})" if options else self.name

    @property
    def is_cpu(self) -> bool:
        return self.name == CPU

    @property
    def device_type(self) -> str:
        """Each choice has its own, so that one can be timed as the peer of another."""
        name = "" if self.is_cpu else "_" + re.sub(r"\W", "_", _short_name(self.name))
        options = f"_{zlib.crc32(repr(self.options).encode()):08x}" if self.options else ""
        return f"onnxruntime{name}{options}"

    def check(self, model: Any) -> None:
        """Raise BackendUnavailable unless it starts. One that does not would seem to refuse all."""
        try:
            started = self._session(model, alone=False).get_providers()
        except Exception as error:
            raise BackendUnavailable(f"{self} cannot start: {str(error).strip()}") from None
        if self.name not in started:
            raise BackendUnavailable(
                f"{self} cannot start: ONNX Runtime leaves it out of a session. "
                "Check its options, its libraries and its device"
            )

    def open(self, model: Any) -> Any:
        """A session for an ONNX model, or UnsupportedOperator unless it would run all of it."""
        try:
            return self._session(model, alone=not self.is_cpu)
        except Exception as error:
            operators = ", ".join(dict.fromkeys(node.op_type for node in model.graph.node))
            if isinstance(error, errors.NotImplemented) or REFUSAL in str(error):
                raise UnsupportedOperator(f"{self.name} refuses a graph of {operators}") from error
            raise RuntimeError(
                f"{self.name} cannot compile a graph of {operators}: {error}"
            ) from None

    def _session(self, model: Any, alone: bool) -> Any:
        settings, options = onnxruntime.SessionOptions(), dict(self.options)
        settings.log_severity_level = FATAL_ONLY  # Errors are raised as well as logged.
        # Each cached session would otherwise keep a pool of threads, and its largest tensors.
        settings.intra_op_num_threads = 1
        settings.enable_cpu_mem_arena = False
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(alone)))
        if kind := options.pop(HARDWARE, ""):
            settings.add_provider_for_devices([_plugin_devices(self.name)[kind]], options)
        return onnxruntime.InferenceSession(
            model.SerializeToString(),
            settings,
            providers=None if kind else [(self.name, options)],
            # Python's wrapper has a fallback of its own, for a provider that raises.
            enable_fallback=False,
        )
