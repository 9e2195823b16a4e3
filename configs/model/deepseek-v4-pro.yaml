provider: deepseek
price_id: deepseek-v4-pro
