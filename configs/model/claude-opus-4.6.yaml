provider: anthropic
price_id: claude-opus-4-6
minimum_tokens: 4096
