provider: anthropic
price_id: claude-opus-5-5
minimum_tokens: 512
