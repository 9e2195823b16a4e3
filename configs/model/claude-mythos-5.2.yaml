provider: anthropic
price_id: claude-mythos-5-2
minimum_tokens: 512
