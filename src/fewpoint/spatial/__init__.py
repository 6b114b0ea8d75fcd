"""Space, with no labels in sight: tiles, voxels, neighbours, spacing, noise and large roofs."""
