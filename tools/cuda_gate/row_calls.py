"""The counted calls of the row kernels."""


def all_calls():
    yield from ()
