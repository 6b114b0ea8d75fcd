"""The page that `--report` writes: each scan leaves a sketch, the sketches make a plan, and the page shows it."""
