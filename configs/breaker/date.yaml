# Today's date at the top of the system prompt.
{part: system, every: 1d}
