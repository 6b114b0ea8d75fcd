"""Files: the formats of scans, coordinate systems, models, pictures, and writes that appear whole."""
