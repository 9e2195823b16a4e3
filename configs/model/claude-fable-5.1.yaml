provider: anthropic
price_id: claude-fable-5-1
minimum_tokens: 512
