provider: anthropic
price_id: claude-fable-5
minimum_tokens: 512
