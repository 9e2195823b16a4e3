provider: anthropic
price_id: claude-sonnet-4-6
minimum_tokens: 1024
