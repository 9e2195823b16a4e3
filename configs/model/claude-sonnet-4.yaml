provider: anthropic
price_id: claude-sonnet-4-0
minimum_tokens: 1024
