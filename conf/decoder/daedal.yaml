_target_: dllm_bench.decoders.daedal.Daedal
initial_length: 64  # gen_length is the most that the canvas grows to; the authors use 2048
block_length: 32
threshold: 0.9
insert_below: 0.1
grow_by: 8
end_window: 32
start_end_score: 0.5
insert_end_score: 0.9
knob: {option: threshold, values: [0.5, 0.7, 0.8, 0.9, 0.99]}
presets:
  # The toy model's canvas of 64 would have no room to grow.
  - when: {model: tiny_masked}
    set: {decoder.initial_length: 32, decoder.end_window: 8}
