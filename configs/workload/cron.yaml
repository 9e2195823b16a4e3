# A scheduled job, every ten minutes, with a large fixed prompt. All figures are assumptions.
rate: 0.0016666666666666668
duration: 1d
arrivals: constant
named_sessions: false
question: {median: 500, sigma: 0.3}
answer: {median: 200, sigma: 0.3}
prompt: [system, question]
parts:
  system: {kind: system, tokens: 20000}
