_target_: sim.routing.random.Random
