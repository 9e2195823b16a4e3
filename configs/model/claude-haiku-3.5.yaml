provider: anthropic
price_id: claude-3-5-haiku-latest
minimum_tokens: 2048
reads_count: true
