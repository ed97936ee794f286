"""The counted calls of the window kernels."""


def all_calls():
    yield from ()
