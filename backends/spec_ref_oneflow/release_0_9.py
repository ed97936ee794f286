"""Where OneFlow 0.9.0, the last release on PyPI, falls short of 1.0.0, which the spec follows."""

from pathlib import Path

from spec_ref.tables import read_tables

FAMILIES = read_tables(Path(__file__).with_name("families"))
"""For the profiles beyond the default ones."""

MISSING: dict[str, str] = FAMILIES["missing"]
"""What it cannot run at all on a CPU."""

ABSENT_MEMBERS = (
    "_get_backward_hooks",
    "_grad_t",
    "_maybe_warn_non_full_backward_hook",
    "_register_load_state_dict_pre_hook",
    "_register_state_dict_hook",
    "_to_memory_format",
    "get_parameter",
    "get_submodule",
    "make_contiguous_params_group",
    "register_backward_hook",
    "register_full_backward_hook",
    "register_state_dict_pre_hook",
    "to_empty",
    "to_memory_format",
)

DIFFERENCES = {
    **FAMILIES["differences"],
    **{f"*.{member}-*": f"0.9.0 has no {member}" for member in ABSENT_MEMBERS},
    "module.handle": "0.9.0 returns None for a hook, not a handle",
    "module.hooks-of-phase": "0.9.0 cannot remove a hook",
    "module.memory-format-walk": "0.9.0 has no memory formats",
    "module.params-group-dropped": "0.9.0 has no make_contiguous_params_group",
    "module.copy-drops-params-group": "0.9.0 has no make_contiguous_params_group",
    "*-checkpoint.round-trip-folder": "0.9.0 has no save_as_external_data",
    "checkpoint.single-file": "0.9.0 saves and loads only folders",
    "module.state-metadata": "0.9.0 leaves a state dict's _metadata empty",
}
