import json

from conformance import corpus
from conformance.corpus import hashing, transcripts
from conformance.model import footprints


def test_the_shipped_hashes_and_footprints_are_current():
    found, advice = transcripts.of_profiles(corpus.profiles()), "run: python -m tools.corpus_hash"
    assert footprints.SHIPPED.read_text() == transcripts.footprints_text(found), advice
    hashes = transcripts.hashes(corpus.profiles(), found)
    due = {"sources": hashing.sources_hash(), "profiles": hashes}
    assert json.loads(hashing.SHIPPED.read_bytes()) == due, advice
