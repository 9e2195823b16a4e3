provider: anthropic
price_id: claude-haiku-4-5
minimum_tokens: 4096
