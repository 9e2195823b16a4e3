provider: gemini
price_id: gemini-3.1-pro-preview
platforms: {vertex: {minimum_tokens: 6144}}
explicit: {minimum_tokens: 4096}
