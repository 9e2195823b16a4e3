_target_: sim.routing.kv_aware.KvAware
overlap_weight: 4   # How many tokens of load one cached token is worth.
