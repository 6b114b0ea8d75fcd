"""The default method: features from a voxel pyramid, a terrain model and smooth segments, under ridge regression.

All lengths in this package are in base voxels, so nothing depends on a scan's unit.
"""
