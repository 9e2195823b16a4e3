provider: anthropic
price_id: claude-opus-4-0
minimum_tokens: 1024
