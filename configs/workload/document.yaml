# Several separate questions about one long document in the system prompt. All figures are assumptions.
rate: 0.02
turns: {median: 5, sigma: 0.7}
think: {median: 90s, sigma: 1.0}
question: {median: 50, sigma: 0.6}
answer: {median: 300, sigma: 0.6}
prompt: [system, document, question]
parts:
  system: {kind: system, tokens: 500}
  document: {kind: system, scope: session, tokens: {median: 30000, sigma: 0.45}}
