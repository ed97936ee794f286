"""Finds the code that a launch rules out, where one kernel serves many functions by a switch.

A launcher passes such a setting as a member of ``sources.enum``. The lines under the ``case``
labels of that enum's other members are then not counted. The compiler may share a few instructions
between cases and give them the line of either, so a count can be that much too low.
"""

import re
from enum import IntEnum
from functools import cache


def _choices(value):
    if isinstance(value, IntEnum):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from _choices(item)


def _lines(program):
    """The place of each line, then its text and the labels that lead to it."""
    file, number, depth, labels, has_left = "", 0, None, set(), False
    for text in program.splitlines():
        number += 1
        indent = len(text) - len(text.lstrip())
        if start := re.fullmatch(r'#line 1 "(.+)"', text):
            file, number = start[1], 0
        elif text.startswith("#") or not text or (depth is not None and indent > depth):
            pass
        elif label := re.match(r"\s*(?:case (\w+)|default):", text):
            labels = {label[1]} | (set() if has_left else labels)
            depth, has_left = indent, False
        elif indent != depth:
            depth, labels = None, set()
        has_left |= bool(re.search(r"\b(break|return)\b", text))
        yield (file, number), (text, labels)


class Switches:
    """The settings of one launch. `values` are its arguments, by name."""

    def __init__(self, values):
        self._chosen = {
            name: [(type(choice).__name__, choice.name) for choice in _choices(value)]
            for name, value in values.items()
        }
        self._enum_of = {
            member.name: type(choice).__name__
            for choice in _choices(list(values.values()))
            for member in type(choice)
        }

    def ruled_out(self, program):
        """A test of the lines that an instruction comes from."""
        lines = dict(_lines(program))

        @cache
        def test(callers):
            known = [lines[caller] for caller in callers if caller in lines]
            words = {word for text, _ in known for word in re.findall(r"\w+", text)}
            return any(
                labels and all(self._is_untaken(label, words) for label in labels)
                for _, labels in known
            )

        return test

    def _is_untaken(self, label, words):
        """Where several arguments hold its enum, those that the calling lines name decide."""
        enum = self._enum_of.get(label)
        holders = {name for name, chosen in self._chosen.items() if enum in dict(chosen)}
        deciding = holders & words or holders
        return bool(enum) and all((enum, label) not in self._chosen[name] for name in deciding)
