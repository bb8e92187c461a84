"""Which option a response chooses."""

import pytest

from dllm_bench import load_task

OPTIONS = {"A": "Venus", "B": "Mars", "C": "Saturn", "D": "Pluto"}
TASK = load_task("mmlu")


def chosen(response, options=OPTIONS):
    return TASK.grade({"options": options, "answer": "B"}, response).extracted


@pytest.mark.parametrize(
    "response",
    [
        "B",
        "b",
        "**B**",
        "`B`",
        "B Mars",
        "b) mars",
        "B, because it is red.",
        "(B) Mars",
        "Option B.",
        "**Mars**.",
        "answer: b",
        "The answer is b.",
        "The answer is 'B'.",
        "The answer is, therefore, option (B).",
        "The answer is most likely B",
        "**Answer:** [B]",
        "**Final Answer**: __B__",
        "### Answer\nB",
        "Answer - B",
        "答案是B。",
        '```json\n{"reason": "A is too hot", "answer": "b"}\n```',
        "{'choice': 'A planet', 'correct_answer': 'B'}",
        r"$\boxed{\mathbf{B}}$",
        r"\boxed{\textbf{(B)}\ \text{Mars}}",
        r"\boxed{\text{Mars}}",
        r"\( \text{Answer: } \mathrm{B} \)",
        "<reasoning>The answer is A, or so.</reasoning><answer>b</answer>",
        "The answer is Mars.",
        "It is red.\nThe planet we want is:\n\nB. Mars",
        "It is red.\n\n**B. Mars**",
        "It is red, like rust.\nB",
        "Option B is correct.",
        "I would go with B.",
        "Mars (B) is red.",
        "The planet is (B) Mars, not (A) Venus.",
        "The answer is B. Some say the answer is A, but that is wrong.",
        "The answer is B. Answer A is wrong, and answer C is too far.",
        "The answer is B. Answer A says Venus.",
        "The answer is B. If the answer is A, it would be yellow.",
        "The answer is B. I do not think the answer is C.",
        "The answer is B. A tempting answer is D.",
        "The answer is B, not A.",
        "The answer is B.\nA. Venus is yellow.\nC. Saturn is pale.",
        "The answer is B, because this statement is incorrect.",
        "It cannot be (A). It must be (B).",
        "It isn't (A). It must be Mars.",
        "(A) is wrong. B is the correct answer.",
        "A. Venus looks likely, but it is yellow. So it must be B.",
        "A. Venus is yellow, so no.\nB. Mars is red, so yes.\nC. Saturn",
        "A) Venus - incorrect\nB) Mars - correct\nC) Saturn - incorrect",
        "A. Venus\nB. Mars\nC. Saturn\nD. Pluto\n\nB. Mars",
        "Answer:\nA. Venus is yellow.\nB. Mars is red.\nSo B fits.",
        "B. Mars\n\nExplanation:\nA. Venus is yellow.\nB. Mars is red.\nC. Saturn is pale.",
        "B. Mars. Venus is wrong, since it is yellow.",
        "Question: Which is red?\nA. Venus\nB. Mars\nAnswer: B",
        "Let me see.\nQuestion: Which is red?\nA. Venus\nB. Mars\nAnswer: B",
        " B\n\nQuestion: Which is hot?\nAnswer: A",
        " B\n\nThe hottest planet is\nA. Venus\nB. Mars\nAnswer: A",
        "The answer is B.\n\nWhich is hot?\n(A) Venus\n(B) Mars\nThe answer is \\boxed{A}",
    ],
)
def test_the_chosen_letter_is_found(response):
    assert chosen(response) == "B"


@pytest.mark.parametrize(
    "response",
    [
        "A",
        "a.",
        "Answer: a",
        "A. Venus",
        "A: Venus, which is hot.",
        "The answer is A. Venus. B. Mars is cold.",
        "Answer:\nA. Venus\n\nB. Mars is too cold.",
        "A. Venus\n\nWhy not the others:\nB. Mars is cold.\nC. Saturn is colder.",
        "A. Venus\n\nA. Venus is hot.\nB. Mars is cold.",
        "The planet we want is:\nA. Venus",
        "Of the options, the hottest is:\nA. Venus",
    ],
)
def test_the_first_option_can_still_be_chosen(response):
    assert chosen(response) == "A"


@pytest.mark.parametrize(
    "response",
    [
        "A. Venus\nB. Mars",
        "(A) Venus (B) Mars (C) Saturn (D) Pluto",
        "A. Venus is yellow. B. Mars is",
        "**A.** Venus is yellow.\n**B.** Mars",
        "A. Venus\nIt is yellow.\n\nB. Mars",
        "A. Venus is yellow, so no.",
        "A. Venus is incorrect.",
        "Let's look at each option:\n\nA. Venus",
        "Let us go through the options:\n(A) Venus is a",
        "Option A: Venus is hot.\nOption B: Mars is",
        "Answer A is wrong.",
        "The answer is not A.",
        "We can rule out (A).",
        "It can't be option **A**.",
        "(A) is not correct.",
        "Venus is yellow, so (A) is out.",
        "It is unlikely to be (A).",
        "(A) is wrong. (C) has rings.",
        "The answer is a red planet.",
        "The answer is A or B.",
        "Either A or B is correct.",
        r"\boxed{A, B}",
        "The answer is E.",
        "e.g. a rocky one",
        "The answer is not Mars.",
    ],
)
def test_no_letter_is_taken_from_a_response_that_chooses_none(response):
    assert chosen(response) is None


def test_an_options_own_words_are_no_remark_on_it():
    options = {"A": "Wrong, wrong", "B": "No", "C": "Both A and B", "D": "B cells"}
    for letter, text in options.items():
        for response in (text, f"{letter}. {text}", f"The answer is {text}."):
            assert chosen(response, options) == letter, response


def test_a_verdict_names_the_expected_option():
    assert TASK.grade({"options": OPTIONS, "answer": "B"}, "").expected == "B. Mars"
