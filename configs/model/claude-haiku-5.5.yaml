provider: anthropic
price_id: claude-haiku-5-5
minimum_tokens: 512
