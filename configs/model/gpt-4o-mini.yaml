provider: openai-intervals
price_id: gpt-4o-mini
retention: in_memory
