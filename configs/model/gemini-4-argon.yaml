provider: gemini
price_id: gemini-4-argon
fresh_tokens: 2050
explicit: null
