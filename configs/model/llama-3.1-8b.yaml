layers: 32
hidden_size: 4096
heads: 32
kv_heads: 8
head_size: 128
feed_forward_size: 14336
vocabulary: 128256
context_tokens: 131072
