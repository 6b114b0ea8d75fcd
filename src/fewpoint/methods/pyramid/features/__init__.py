"""The feature extractor of the default method. `extractor.py` reads as its steps."""
