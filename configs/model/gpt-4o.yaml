provider: openai-intervals
price_id: gpt-4o
retention: in_memory
