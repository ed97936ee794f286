"""The long runs that the ordinary tests only sample: ``tox run -e exhaustive``."""
