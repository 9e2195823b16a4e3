_target_: sim.cache.eviction.LeastRecentlyUsed
