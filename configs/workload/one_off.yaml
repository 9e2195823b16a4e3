# Prompts that have nothing in common, so caching can only cost. All figures are assumptions.
rate: 0.5
named_sessions: false
question: {median: 4000, sigma: 0.8}
answer: {median: 300, sigma: 0.7}
