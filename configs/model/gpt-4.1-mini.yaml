provider: openai-intervals
price_id: gpt-4.1-mini
retention: in_memory
