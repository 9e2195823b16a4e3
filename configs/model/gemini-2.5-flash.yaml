provider: gemini
price_id: gemini-2.5-flash
minimum_tokens: 2048
