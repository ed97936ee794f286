"""The counted calls of the elementwise kernels."""


def all_calls():
    yield from ()
