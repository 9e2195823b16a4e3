# prefixsim 0.1.0, result format 1
model: llama-3.1-8b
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
export: null
config_dir: null
workload:
  name: chat
  rate: 0.1
  duration: 10m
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
    sigma: 0.8
  parallel_turns: false
  think:
    median: 1m
    sigma: 1.0
  question:
    median: 80
    sigma: 1.0
  answer:
    median: 300
    sigma: 0.7
  prompt:
  - system
  - history
  - question
  parts:
    system:
      kind: system
      tokens: 3000
  tool_loop: null
  compaction: null
  subagent_chance: 0
  subagent: null
  breakers: []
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
  ping_every: null
  max_pings: 10
  ping_classes: []
  ping_output_tokens: null
  prewarm: null
  stagger: false
  isolate_tenants: true
  key: logged
fleet:
  workers: 2
  gpu: h100
  tp: 1
  gpu_usd_per_hour: null
  kv_tokens: null
  block_tokens: 64
  max_num_seqs: null
  max_num_batched_tokens: null
  gpu_memory_utilization: 0.92
  ttl: 5m
  retention: best_effort
router:
  name: kv_aware
  _target_: sim.routing.kv_aware.KvAware
  overlap_weight: 4
eviction:
  name: lru
  _target_: sim.cache.eviction.LeastRecentlyUsed
timing:
  name: roofline
  _target_: sim.fleet.timing.Roofline
  compute_efficiency: 0.65
  memory_efficiency: 0.85
  layer_s: 7.0e-05
  sequence_s: 4.0e-05
  all_reduce_s: 1.0e-05
