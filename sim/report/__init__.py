"""Results as people read them: in a terminal, a folder or a page."""
