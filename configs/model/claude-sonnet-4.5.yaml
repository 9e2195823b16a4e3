provider: anthropic
price_id: claude-sonnet-4-5
minimum_tokens: 1024
