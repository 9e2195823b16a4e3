provider: gemini
price_id: gemini-2.5-pro
minimum_tokens: 2048
storage_prices: {2000-01-01: 4.5}
