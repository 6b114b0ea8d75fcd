"""A fitted model: a method, with all that holds for any method.

Scans in memory, tiles and files all take the same path: `fitting.py` learns, `conditions.py` compares a scan with the
examples, and `Model.predict` in `model.py` labels one tile.
"""
