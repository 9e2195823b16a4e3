# A job that sends eight requests at once about the same material. All figures are assumptions.
rate: 0.02
turns: 8
parallel_turns: true
question: {median: 200, sigma: 0.5}
answer: {median: 500, sigma: 0.5}
prompt: [system, material, question]
parts:
  system: {kind: system, tokens: 2000}
  material: {kind: system, scope: session, tokens: {median: 20000, sigma: 0.5}}
