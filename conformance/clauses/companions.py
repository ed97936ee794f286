"""What all classes but the five have in common as modules, and OneFlow's other spellings."""

from __future__ import annotations

from conformance.harness import part_files
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import equal, holds, same
from conformance.operators import FIVE, SUBJECTS

SPELLINGS = {"OfrecordReader": "OFRecordReader", "OfrecordRawDecoder": "OFRecordRawDecoder"}

any_companion = Chapter(
    "companion", [n for n, s in SUBJECTS.items() if s.is_module and n not in FIVE], vectors=False
)
with_settings = Chapter("companion", [n for n, s in SUBJECTS.items() if s.settings])
spelling = Chapter("companion", list(SPELLINGS))


@any_companion("module", "__init__")
def is_a_module(kit: Kit) -> None:
    """It is a Module, starts in training mode, and has no state but what it documents."""
    module = kit.module()
    holds(isinstance(module, kit.nn.Module), "an instance of nn.Module")
    same(module.training, True)
    equal(list(module.state_dict()), [*kit.subject.parameters, *kit.subject.buffers])


@any_companion("text", "__repr__")
def text(kit: Kit) -> None:
    """It prints its own name, except that image.Resize prints as ImageResize. The norms and
    upsamplers show their arguments as InstanceNorm2d and Upsample do, and a convolution shows its
    channels, kernel, stride and all else that is not the default."""
    equal(repr(kit.module()), f"{kit.subject.name}({kit.subject.extra_repr})")


@with_settings("arguments", "__init__")
def arguments(kit: Kit) -> None:
    """Settings are kept as attributes of their names."""
    settings = dict(kit.subject.settings)
    module = kit.make(**settings)
    equal({name: getattr(module, name) for name in settings}, settings)


@spelling("spelling", "__init__", "forward")
def other_spelling(kit: Kit) -> None:
    """OfrecordReader and OfrecordRawDecoder are the very classes OFRecordReader and
    OFRecordRawDecoder."""
    same(kit.cls, getattr(kit.nn, SPELLINGS[kit.class_name]))
    reader = kit.nn.OfrecordReader(part_files.write_parts(kit, part_files.numbered([4, 5])), 3)
    kit.expect(
        kit.nn.OfrecordRawDecoder("id", (), kit.flow.int64)(reader()), [4, 5, 4], "int64", "cpu"
    )
