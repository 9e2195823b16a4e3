provider: anthropic
price_id: claude-opus-4-7
minimum_tokens: 2048
platforms: {bedrock: {minimum_tokens: 4096}}   # AWS lists a higher minimum than Anthropic does.
