provider: anthropic
price_id: claude-opus-4-5
minimum_tokens: 4096
