_target_: sim.routing.round_robin.RoundRobin
