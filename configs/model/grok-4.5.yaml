provider: xai
price_id: grok-4.5
