# People talking to an assistant. All figures are assumptions.
rate: 0.1
turns: {median: 4, sigma: 0.8}
think: {median: 1m, sigma: 1.0}
question: {median: 80, sigma: 1.0}
answer: {median: 300, sigma: 0.7}
prompt: [system, history, question]
parts:
  system: {kind: system, tokens: 3000}
