"""The methods. Each is a feature extractor and a classifier, as `interface.py` defines them."""
