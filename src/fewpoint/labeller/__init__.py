"""Paint a few spots in the browser, and watch the scan label itself."""
