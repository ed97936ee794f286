import json

from conformance import corpus
from conformance.corpus import hashing


def test_the_shipped_hashes_are_current():
    shipped = json.loads(hashing.SHIPPED.read_bytes())
    due = {"sources": hashing.sources_hash(), "profiles": hashing.computed(corpus.profiles())}
    assert shipped == due, "run: python -m tools.corpus_hash"
