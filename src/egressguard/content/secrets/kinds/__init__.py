"""The built-in kinds of secret. `catalog` lists them, and `detectors` confirms one where its anchor was seen."""
