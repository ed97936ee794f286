"""Ships the corpus's hashes and footprints with the package, so that no user has to find them."""

from conformance import corpus
from conformance.corpus import hashing, transcripts
from conformance.model import footprints

if __name__ == "__main__":
    found = transcripts.of_profiles(corpus.profiles())
    # First, as the footprints decide which cases the profile inference has.
    footprints.ship(transcripts.footprints_text(found))
    hashing.remember(hashing.SHIPPED, transcripts.hashes(corpus.profiles(), found))
