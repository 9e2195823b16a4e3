# These constants are assumptions, the same for every GPU.
_target_: sim.fleet.timing.Roofline
compute_efficiency: 0.65   # Share of the peak FLOP/s.
memory_efficiency: 0.85    # Share of the peak memory bandwidth.
layer_s: 7.0e-05           # Fixed, for each layer of each step.
sequence_s: 4.0e-05        # Fixed, for each sequence of each step.
all_reduce_s: 1.0e-05      # Latency of one all-reduce, of which a layer has two under tensor parallelism.
