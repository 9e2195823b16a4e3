"""Readers that turn recorded traffic into `Traffic`."""
