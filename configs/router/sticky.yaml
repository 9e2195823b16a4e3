_target_: sim.routing.sticky.Sticky
