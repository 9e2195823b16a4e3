# prefixsim 0.1.0, result format 1
model: null
start: null
default_model: claude-sonnet-5
default_start: '2027-01-02'
compare:
- claude-sonnet-5
- gpt-5.6-terra
- gemini-3.8-flash
- deepseek-v4-pro
- grok-4.6
seed: 0
replications: 1
warmup: 0
out: null
report: false
usage_fields: false
export: null
config_dir: null
workload:
  name: agent
  rate: 0.01
  duration: 1h
  arrivals: poisson
  burstiness: 3
  daily_swing: 0.8
  stages: []
  concurrency: null
  tenants: 1
  tenant_zipf: 0
  workspaces: 1
  named_sessions: true
  turns:
    median: 4
    sigma: 1.4
  parallel_turns: false
  think:
    median: 132s
    sigma: 1.8
  question:
    median: 241
    sigma: 2.04
  answer:
    median: 216
    sigma: 1.2
  prompt:
  - tools
  - system
  - project
  - history
  - question
  parts:
    tools:
      kind: tools
      tokens: 12262
    system:
      kind: system
      tokens: 2772
    project:
      scope: session
      tokens:
        median: 3998
        sigma: 1.07
  tool_loop:
    rounds:
      median: 1
      sigma: 1.89
    parallel_calls:
      median: 1
      sigma: 0.4
    result:
      median: 375
      sigma: 1.69
    wait:
      median: 9s
      sigma: 1.86
  compaction:
    at_tokens: 80000
    keep_tokens: 4000
    method: summarise
  subagent_chance: 0.0015
  subagent:
    name: subagent
    rate: 0.1
    duration: 1h
    arrivals: poisson
    burstiness: 3
    daily_swing: 0.8
    stages: []
    concurrency: null
    tenants: 1
    tenant_zipf: 0
    workspaces: 1
    named_sessions: true
    turns: 1
    parallel_turns: false
    think: 0
    question: 1
    answer:
      median: 235
      sigma: 1.25
    prompt:
    - tools
    - system
    - task
    - history
    - question
    parts:
      tools:
        kind: tools
        tokens: 7771
      system:
        kind: system
        tokens: 952
      task:
        scope: session
        tokens:
          median: 1723
          sigma: 0.65
    tool_loop:
      rounds: 10
      parallel_calls:
        median: 1
        sigma: 0.4
      result:
        median: 2259
        sigma: 1.39
      wait:
        median: 4s
        sigma: 1.44
    compaction: null
    subagent_chance: 0
    subagent: null
    breakers: []
    changes: {}
    mix: {}
  breakers: edited_tools
  changes: {}
  mix: {}
trace:
  paths: []
  block_tokens: 512
  columns: {}
  timezone: null
  volatile_last: false
  pad_tokens: 0
  spread_ticks: false
  replay: open_loop
caching:
  mode: default
  breakpoints: null
  ttl: null
  header_ttl: null
  long_classes: []
  ping_every: 270s
  max_pings: 10
  ping_classes: []
  ping_output_tokens: null
  prewarm: null
  stagger: false
  isolate_tenants: true
  key: logged
provider:
  platform: null
prices:
  input: null
  read: null
  write: null
  long_write: null
  output: null
  storage: null
  write_multiplier: null
  multiplier: 1
  date: null
  batch: false
  regional: false
limits:
  requests_per_minute: null
  input_tokens_per_minute: null
  output_tokens_per_minute: null
  burst: 1m
gateway:
  accounts: 1
  affinity: null
  fallback_model: null
  fallback_after: 0
  error_share: 0
latency:
  base_s: 0.6
  prefill_token_s: 5.0e-05
  read_token_s: 5.0e-06
  output_token_s: 0.015
