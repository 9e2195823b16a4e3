provider: anthropic
price_id: claude-fable-5-2
minimum_tokens: 512
