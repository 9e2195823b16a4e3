# People talking to an assistant. All figures are assumptions.
rate: 0.1
duration: 1h
turns: {median: 4, sigma: 0.8, max: 50}
think: {median: 1m, sigma: 1.0, max: 1h}
question: {median: 80, sigma: 1.0, max: 4000}
answer: {median: 300, sigma: 0.7, max: 4000}
prompt: [system, history, question]
parts:
  system: {kind: system, tokens: 3000}
tool_loop: null
compaction: null
