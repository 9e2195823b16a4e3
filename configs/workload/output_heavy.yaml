# Short prompts and long answers, whose writing uses up the lifetime. All figures are assumptions.
rate: 0.05
turns: {median: 2, sigma: 0.6}
think: {median: 2m, sigma: 1.0}
question: {median: 150, sigma: 0.7}
answer: {median: 8000, sigma: 0.5}
prompt: [system, history, question]
parts:
  system: {kind: system, tokens: 1500}
