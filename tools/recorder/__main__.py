"""Records OneFlow's answers or, with --check, compares the installed OneFlow with the record."""

import json
import sys

import spec_ref
from tools import recorder as recorded
from tools.recorder.calls import all_calls, name_of

flow = spec_ref.load_backend("oneflow").flow
if sys.argv[1:] == ["--check"]:
    answers = recorded.load()
    for call, roundings in all_calls():
        recorded.assert_agree(call(flow), answers[name_of(call)], roundings)
    print(f"OneFlow {flow.__version__} gives the {len(answers)} recorded answers")
else:
    answers = {name_of(call): list(map(recorded.plain, call(flow))) for call, _ in all_calls()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(a)}" for name, a in answers.items())
    head = f'"version": {recorded.FORMAT_VERSION}, "oneflow": "{flow.__version__}"'
    recorded.ANSWERS.write_text(f'{{{head}, "answers": {{\n{lines}\n}}}}\n', encoding="utf-8")
