"""Ships the corpus's hashes with the package, so that no user has to find them."""

from conformance import corpus
from conformance.corpus import hashing

if __name__ == "__main__":
    hashing.remember(hashing.SHIPPED, hashing.computed(corpus.profiles()))
