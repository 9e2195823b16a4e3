"""What is resident, and for how long."""
