"""The default method: a voxel pyramid, a terrain model and smooth segments, under a trigonometric ridge head.

All lengths in this package are in base voxels, so nothing depends on a scan's unit.
"""
