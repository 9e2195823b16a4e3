# A unique id at the top of the system prompt.
{part: system, every: request}
