# The time, to the second, at the top of the system prompt.
{part: system, every: 1s}
