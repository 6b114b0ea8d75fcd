"""Parts of the networks, for use in networks of your own."""
