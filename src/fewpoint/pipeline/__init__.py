"""Jobs on files: learning from examples, labelling scans, and reporting on them."""
