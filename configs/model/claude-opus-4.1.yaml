provider: anthropic
price_id: claude-opus-4-1
minimum_tokens: 1024
