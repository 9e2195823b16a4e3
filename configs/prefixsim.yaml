# Every setting, with its default. Durations are seconds, or 270s, 5m, 1h.
defaults:
  - _self_
  - workload: chat
  - router: round_robin
  - eviction: lru
  - timing: roofline

model: null                # A name from model/, or `logged`. Unset: the trace's own, else default_model.
start: null                # Calendar time of time 0, which selects prices. Unset: default_start.
default_model: claude-sonnet-5
default_start: "2027-01-02"
seed: 0
replications: 1
warmup: 0                  # Left out of the latency figures, never out of the bill.
out: null                  # The result folder. Unset: a new one under results/.
report: true               # false leaves out plots and HTML.
config_dir: null           # A folder with your own model/, gpu/, provider/, workload/ or router/ files.

trace:
  paths: []
  block_tokens: 512        # Tokens per hash id.
  replay: open_loop        # closed_loop keeps each session's think gaps instead of its send times.

caching:
  mode: default            # default, explicit, ideal or none.
  breakpoints: null        # Places joined by +, or a list. Unset: logged for a native trace, else system+tail.
  ttl: null                # One lifetime for every breakpoint. Unset: as logged, else the provider's.

prices:
  write_multiplier: null   # The write price of a caching.ttl that is not sold, as a multiple of the input price.

latency:                   # Of a hosted model. These are assumptions: replace them with your own measurements.
  base_s: 0.6
  prefill_token_s: 5.0e-05
  read_token_s: 5.0e-06
  output_token_s: 0.015

fleet:
  workers: 1
  gpu: h100
  tp: 1                    # GPUs per worker.
  gpu_usd_per_hour: null   # Unset: the placeholder in the GPU's file.
  kv_tokens: null          # Usable KV pool per worker. Unset: worked out from the GPU and the model.
  block_tokens: 64
  max_num_seqs: null       # Unset, as the next one: vLLM's default for the GPU.
  max_num_batched_tokens: null
  gpu_memory_utilization: 0.92
  ttl: null                # Lifetime of an idle prefix, from the start of the request that last used it.
  retention: best_effort   # best_effort may evict a prefix before its lifetime ends; guaranteed may not.
