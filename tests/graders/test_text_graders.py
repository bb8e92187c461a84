"""`exact` and `contains`, and decoration around a number."""

from functools import cache

import pytest

from dllm_bench import load_task


@cache
def task_with(grader):
    return load_task("custom", grader=grader)


def is_right(grader, answer, response):
    return task_with(grader).grade({"answer": answer}, response).correct


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("7", ["It is 7.", "7, I think", "**7**", "_7_", "$7", "7.0", "10-3=7", "有7个"], []),
        ("7", [], ["-7", "−7", "-$7", "7.25", "0.7", ".7", "7/8", "7:30", "2^7", "17", "7万"]),
        ("7", [], [r"\frac{7}{8}", "<reasoning>7?</reasoning><answer>8</answer>"]),
        ("300", ["300 people"], ["1,300", "1{,}300", "300,000"]),
        ("-7", ["x = -7", "(−7)"], ["7", "9-7", "-7.5"]),
        ("2.5", ["2.5 kg"], ["12.5", "2.55", "1.2.5"]),
        ("19", ["COVID-19"], ["1919"]),
        ("東京", ["日本の首都は東京です。"], ["京都です"]),
        ("서울", ["수도는 서울입니다"], ["부산"]),
        ("กรุงเทพ", ["เมืองหลวงคือกรุงเทพมหานคร"], ["เชียงใหม่"]),
        ("五", ["有五个"], ["有十五个"]),
        ("Oslo", ["首都是Oslo。", "Oslo's port", "__Oslo__"], ["Oslofjord", "oslo_city"]),
        ("राम", ["वह राम है।"], ["रामायण"]),
        ("New York", ["in new\nyork."], ["New Yorker"]),
    ],
)
def test_contains_matches_whole_words_and_whole_numbers(answer, right, wrong):
    assert [each for each in right + wrong if is_right("contains", answer, each)] == right


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("Oslo", ["**Oslo**.", "**Oslo.**", '"Oslo".', "“Oslo”", "_Oslo_", "`Oslo`."], ["**Os**"]),
        ("Oslo", [r"\boxed{\text{Oslo}}", r"$\textbf{Oslo}$.", r"\(\mathrm{Oslo}\)"], ["Oslo?"]),
        ("Oslo", ["```\nOslo\n```", "<answer>*'Oslo'*.</answer>"], ['"Oslo" or "Bergen"']),
        ("New York", [r"\boxed{\text{New}\ \text{York}}"], ["NewYork"]),
        ("50%", [r"\boxed{50\%}"], ["50"]),
        ("東京", ["「東京」。"], ["東京都"]),
        ("U.S.", ["**U.S.**", "U.S"], ["US"]),
        ("__init__", ["__init__", "`__init__`."], ["init"]),
        ("-5", ["**-5**."], ["5"]),
    ],
)
def test_exact_ignores_decoration(answer, right, wrong):
    assert [each for each in right + wrong if is_right("exact", answer, each)] == right


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("12", [r"\boxed{12 \text{ units squared}}", r"\boxed{12 cm cubed}"], []),
        ("12", [r"\boxed{12\text{ feet}\text{ squared}}", "It is 12 meters squared."], []),
        ("12", [], [r"\boxed{12 \text{ squared}}", r"\boxed{12 cubed}", "It is 12 squared."]),
        ("12", ["_12_", "It is __12__ in 3 days.", "The answer is _12 eggs_."], ["x_12", "a_1_2"]),
        (r"\frac{1}{1250}", [r"\boxed{1/(1,250)}"], [r"\boxed{1/(1,25)}"]),
        ("250", [r"\boxed{(1,250)/5}"], [r"\boxed{(1,250)}"]),
        ("(1,250)", [r"\boxed{(1, 250)}"], [r"\boxed{1250}"]),
    ],
)
def test_maths_reads_units_groups_and_underscores(answer, right, wrong):
    assert [each for each in right + wrong if is_right("maths", answer, each)] == right
