_target_: dllm_bench.decoders.prophet.Prophet
block_length: 32  # null: one block
steps: null  # over the whole canvas; null: as tokens_per_step says
tokens_per_step: 1
margins: [7.5, 5, 2.5]  # in each third of the steps
margin_scale: 1
answer_start: null  # null: after the anchor, or else just before the predicted end
anchor: null  # text that is written into the canvas; anchor_ids gives it as token ids
anchor_ids: null
anchor_start: null  # a negative one counts from the canvas's end
knob: {option: margin_scale, values: [0.5, 1, 1.5, 2, 3]}
presets:
  # The authors' GSM8K script puts it at 200, on a canvas of 256.
  - when: {task: gsm8k}
    set: {decoder.anchor: " The answer is", decoder.anchor_start: -56}
