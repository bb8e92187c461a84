"""Grades maths answers, and also stores the scores that lm-eval would give them."""

import re

from dllm_bench.graders.base import Grader, Row, Verdict, percent
from dllm_bench.graders.maths_equality import LONGEST_ANSWER, is_numeric, same_answer
from dllm_bench.graders.maths_extraction import extract_answer
from dllm_bench.graders.symbolic import SYMBOLIC

# lm-eval 0.4.13's filters for gsm8k and minerva_math.
GSM8K_STOP = "Question:"
GSM8K_STRICT = re.compile(r"#### (-?[0-9.,]+)")
GSM8K_FLEXIBLE = re.compile(r"-?[$0-9.,]{2,}|-?[0-9]+")
MINERVA_ENDING = re.compile(r"Final Answer: The final answer is(.{1,500}?). I hope it is correct.")


class MathsGrader(Grader):
    name = "maths"
    version = 3

    def grade(self, row: Row, response: str) -> Verdict:
        gold = self.gold(row)
        answer = extract_answer(response, numeric=is_numeric(gold))
        return Verdict(
            correct=answer is not None and same_answer(gold, answer),
            extracted=None if answer is None else answer[:LONGEST_ANSWER],
            scores=self.reference_scores(gold, response),
        )

    def gold(self, row: Row) -> str:
        return str(row["answer"]).rpartition("####")[2].strip()

    def expected(self, row: Row) -> str:
        return self.gold(row)

    def reference_scores(self, gold: str, response: str) -> dict[str, float]:
        return {}


class Gsm8kGrader(MathsGrader):
    name = "gsm8k"

    def reference_scores(self, gold: str, response: str) -> dict[str, float]:
        def bare(number: str) -> str:
            return re.sub("[,$]", "", number).removesuffix(".")

        def matches(found: list[str]) -> float:
            return percent(bool(found) and bare(found[0]) == bare(gold))

        text = response.partition(GSM8K_STOP)[0]
        return {
            "lm_eval_strict": matches(GSM8K_STRICT.findall(text)[:1]),
            "lm_eval_flexible": matches(GSM8K_FLEXIBLE.findall(text)[-1:]),
        }


class Math500Grader(MathsGrader):
    name = "math500"

    def reference_scores(self, gold: str, response: str) -> dict[str, float]:
        ending = MINERVA_ENDING.search(response + "I hope it is correct.")
        return {
            "lm_eval_strict": percent(ending is not None and same_answer(gold, ending[1])),
            "math_verify": percent(SYMBOLIC.equal(gold, response, whole_response=True)),
        }
