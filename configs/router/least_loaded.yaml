_target_: sim.routing.least_loaded.LeastLoaded
