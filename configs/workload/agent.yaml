# A coding agent, which calls tools until it can answer. Fitted by experiments/fit_agent.py to 710 Claude Code sessions
# (Callan Fox, kv-cache-tester, Apache-2.0). The rate, the parallel calls and the compaction are assumptions.
rate: 0.01
turns: {median: 4, sigma: 1.40}
think: {median: 132s, sigma: 1.80}
question: {median: 241, sigma: 2.04}
answer: {median: 216, sigma: 1.20}
prompt: [tools, system, project, history, question]
parts:
  tools: {kind: tools, tokens: 12262}
  system: {kind: system, tokens: 2772}
  project: {scope: session, tokens: {median: 3998, sigma: 1.07}}
tool_loop:
  rounds: {median: 1, sigma: 1.89}
  parallel_calls: {median: 1, sigma: 0.4}
  result: {median: 375, sigma: 1.69}
  wait: {median: 9s, sigma: 1.86}
compaction: {at_tokens: 80000, keep_tokens: 4000, method: summarise}
subagent_chance: 0.0015
subagent: {name: subagent}
