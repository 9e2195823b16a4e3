provider: openai
price_id: gpt-6.1-terra
