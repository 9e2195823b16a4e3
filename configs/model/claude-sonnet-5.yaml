provider: anthropic
price_id: claude-sonnet-5
minimum_tokens: 1024
