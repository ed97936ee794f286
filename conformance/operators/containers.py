"""Parameter, Sequential, ModuleList, ModuleDict, ParameterList and ParameterDict."""

from conformance.model.layer_spec import LayerSpec

# Python passes these their arguments by position, so the names are free.
ITEMS = {"__len__": "", "__iter__": "", "__getitem__": "key, /", "__setitem__": "key, item, /"}
DELETION = {"__delitem__": "key, /"}
LIST = {**ITEMS, "__iadd__": "items, /", "__dir__": ""}
DICT = {
    **ITEMS,
    **DELETION,
    "__contains__": "key, /",
    "pop": "key",
    **dict.fromkeys(("keys", "values", "items", "clear"), ""),
}
OF_PARAMETERS = {"__init__": "parameters=None", "extra_repr": "", "__call__": "*args"}

SIGNATURES = {
    "Sequential": {"__init__": "*args", **ITEMS, **DELETION, "__dir__": "", "forward": "input"},
    "ModuleList": {
        "__init__": "modules=None",
        **LIST,
        **DELETION,
        "append": "module",
        "extend": "modules",
        "insert": "index, module",
    },
    "ModuleDict": {"__init__": "modules=None", **DICT, "update": "modules"},
    "ParameterList": {**OF_PARAMETERS, **LIST, "append": "parameter", "extend": "parameters"},
    "ParameterDict": {**OF_PARAMETERS, **DICT, "update": "parameters"},
}

for _name, _signatures in SIGNATURES.items():
    LayerSpec(path=f"nn.{_name}", profile="containers", signatures=_signatures)

LayerSpec(path="nn.Parameter", profile="containers", is_module=False)
