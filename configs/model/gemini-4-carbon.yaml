provider: gemini
price_id: gemini-4-carbon
fresh_tokens: 2050
explicit: null
