provider: gemini
price_id: gemini-3.7-flash
platforms: {vertex: {minimum_tokens: 6144}}
explicit: {minimum_tokens: 4096}
