import pytest

import spec_ref
from tools import recorder as recorded
from tools.recorder.calls import all_calls, name_of

ANSWERS = recorded.load()


@pytest.mark.parametrize(
    ("call", "roundings"), [pytest.param(*pair, id=name_of(pair[0])) for pair in all_calls()]
)
def test_the_reference_answers_as_oneflow_did(call, roundings):
    recorded.assert_agree(call(spec_ref), ANSWERS[name_of(call)], roundings)
