provider: openai-intervals
price_id: gpt-5
