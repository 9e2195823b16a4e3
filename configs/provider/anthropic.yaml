# The Claude API: https://platform.claude.com/docs/en/build-with-claude/prompt-caching
price_source: anthropic
lifetimes:
  - {ttl: 5m, write_price: cache_write_mtok}
  - {ttl: 1h, write_price: cache_write_1h_mtok}
max_breakpoints: 4
lookback: 20            # Positions that a breakpoint searches, its own included.
merge_tool_runs: true   # A run of tool calls, or of tool results, is one position.
