provider: gemini
price_id: gemini-3.8-flash
batch_multiplier: 0.5
storage_prices: {2000-01-01: 0.5, 2027-01-01: 1.0}
platforms: {vertex: {minimum_tokens: 6144}}
explicit: {minimum_tokens: 4096}
