# One task that an agent hands over. Fitted, like `agent`, to the 63 subagents of the same sessions.
turns: 1
question: 1
answer: {median: 235, sigma: 1.25}
prompt: [tools, system, task, history, question]
parts:
  tools: {kind: tools, tokens: 7771}
  system: {kind: system, tokens: 952}
  task: {scope: session, tokens: {median: 1723, sigma: 0.65}}
tool_loop:
  rounds: 10
  parallel_calls: {median: 1, sigma: 0.4}
  result: {median: 2259, sigma: 1.39}
  wait: {median: 4s, sigma: 1.44}
