provider: deepseek
price_id: deepseek-flash
