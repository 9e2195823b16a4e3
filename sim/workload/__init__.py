"""The traffic: what is asked, and when."""
