provider: anthropic
price_id: claude-opus-4-7
minimum_tokens: 2048
