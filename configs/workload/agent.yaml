# A coding agent, which calls tools until it can answer. All figures are assumptions.
rate: 0.01
duration: 1h
turns: {median: 3, sigma: 0.9, max: 40}
think: {median: 2m, sigma: 1.3, max: 1h}
question: {median: 150, sigma: 1.2, max: 8000}
answer: {median: 200, sigma: 1.0, max: 8000}
prompt: [tools, system, project, history, question]
parts:
  tools: {kind: tools, tokens: 12000}
  system: {kind: system, tokens: 5000}
  project: {scope: session, tokens: {median: 3000, sigma: 0.7, max: 15000}}
tool_loop:
  rounds: {median: 5, sigma: 1.1, max: 150}
  parallel_calls: {median: 1, sigma: 0.4, max: 10}
  result: {median: 500, sigma: 1.3, max: 15000}
  wait: {median: 1s, sigma: 1.7, max: 10m}
compaction: {at_tokens: 70000, keep_tokens: 4000, method: summarise}
