from importlib.util import find_spec

# `make test-models` has transformers. There, pytest fails if it collects nothing.
collect_ignore_glob = [] if find_spec("transformers") else ["test_*.py"]
