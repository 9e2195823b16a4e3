"""Questions that take one or more simulations to answer."""
