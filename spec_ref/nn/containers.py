"""ModuleList, ModuleDict, ParameterList and ParameterDict."""

__all__: list[str] = []
