# Earlier messages, rebuilt for each request with their JSON keys in any order.
{part: history, every: request}
