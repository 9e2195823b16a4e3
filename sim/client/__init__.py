"""When requests are sent, and under which identity."""
