provider: anthropic
price_id: claude-opus-4-8
minimum_tokens: 1024
