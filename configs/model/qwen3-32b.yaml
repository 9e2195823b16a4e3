layers: 64
hidden_size: 5120
heads: 64
kv_heads: 8
head_size: 128
feed_forward_size: 25600
vocabulary: 151936
context_tokens: 40960
