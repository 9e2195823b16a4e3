"""Searches for the changes to a hosted set-up that save most."""
