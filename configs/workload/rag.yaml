# One question, with documents retrieved from a library. All figures are assumptions.
rate: 0.5
named_sessions: false
question: {median: 40, sigma: 0.6}
answer: {median: 250, sigma: 0.6}
prompt: [system, documents, question]
parts:
  system: {kind: system, tokens: 2000}
  documents: {scope: request, choices: 1000, zipf: 1.0, count: 4, tokens: {median: 800, sigma: 0.5}}
