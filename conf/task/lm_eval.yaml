# Any lm-eval task, group or tag: task.name=NAME
_target_: dllm_bench.tasks.lm_eval.LmEval
version: 1
