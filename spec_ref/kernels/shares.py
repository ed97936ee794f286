"""How rows, or a reader's parts, are divided among ranks."""


def share(count: int, index: int, sharers: int) -> slice:
    """Neighbouring items. The lowest ranks take those left over, so 5 are 3 + 2."""
    each, extra = divmod(count, sharers)
    start = index * each + min(index, extra)
    return slice(start, start + each + (index < extra))
