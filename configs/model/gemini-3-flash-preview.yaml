provider: gemini
price_id: gemini-3-flash-preview
platforms: {vertex: {minimum_tokens: 6144}}
explicit: {minimum_tokens: 4096}
