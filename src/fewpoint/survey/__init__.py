"""Jobs on files: learning from example files, and labelling, scoring and describing scans."""
