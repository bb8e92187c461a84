"""Reading dParallel's answers, from made-up rows of the form that its training scripts imply."""

import datasets
import pytest
from checkpoints import write_checkpoint

from dllm_bench.errors import DataError
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.sources import checkpoint
from dllm_bench.models.spec import ModelSpec
from dllm_bench.router_training.prompts import plain_text
from dllm_bench.router_training.published import PublishedAnswers, published_data_set
from dllm_bench.router_training.settings import router_settings

LLADA_ANSWERS = "Zigeng/dParallel_LLaDA_Distill_Data"


@pytest.fixture(scope="module", params=["llada", "dream"])
def card(request, shared):
    spec = ModelSpec(source=str(shared / "reference" / request.param), device="cpu")
    return ModelLoader(spec).card


@pytest.fixture
def read(card, monkeypatch):
    def read(rows, length=12, excluded=(), columns=("question", "llm_response")):
        table = datasets.Dataset.from_list([dict(zip(columns, row, strict=True)) for row in rows])
        monkeypatch.setattr(datasets, "load_dataset", lambda *_, split: table)
        answers = PublishedAnswers("some/answers", card, length, {*map(plain_text, excluded)})
        return [(prompt, answer.tolist()) for prompt, answer in answers]

    return read


def test_a_question_gets_the_chat_template_once(card, read):
    templated = card.codec.chat_text([{"role": "user", "content": "Add 2 and 3."}])
    found = read([("Add 2 and 3.", "5"), (templated, "5")])
    assert [prompt for prompt, _ in found] == [card.codec.encode("Add 2 and 3.")] * 2


def test_an_answer_is_cut_or_padded_with_end_tokens(card, read):
    tokens, end = card.codec.tokenize("It is 5, I think."), card.end_ids[0]
    ended = "It is 5, I think." + card.codec.tokenizer.convert_ids_to_tokens(end) + "ignored"
    for text in ("It is 5, I think.", ended):
        assert read([("Add.", text)], len(tokens) + 3)[0][1] == [*tokens, end, end, end]
        assert read([("Add.", text)], 2)[0][1] == tokens[:2]


def test_a_test_item_is_dropped_even_inside_an_instruction(card, read):
    rows = [("Solve this. WHAT is 6 x 7? Box it.", "42"), ("What is 6 x 8?", "48")]
    [(prompt, _)] = read(rows, excluded=["What is 6x7"])
    assert prompt == card.codec.encode("What is 6 x 8?")


def test_a_few_bad_rows_are_skipped_with_a_warning(card, read, caplog):
    mask = card.codec.tokenizer.convert_ids_to_tokens(card.mask_id)
    rows = [("Add.", None), ("Add.", " "), ("Add.", f"5{mask}"), (f"{mask}Add.", "5")]
    assert len(read([*rows, ("Add.", "5")])) == 1
    assert caplog.text.count("Skipping each row") == 3


def test_another_form_is_refused_with_the_cure(read):
    with pytest.raises(DataError, match=r"no column 'llm_response'.*published_answers=false"):
        read([("Add.", "5")], columns=("question", "response"))
    with pytest.raises(DataError, match=r"expected form.*published_answers=false"):
        read([("Add.", 5)] * 100)


def test_only_the_answered_model_and_its_copies_use_them(tmp_path, monkeypatch):
    real, copy = (write_checkpoint(tmp_path / name, "llada") for name in ("real", "copy"))
    other = write_checkpoint(tmp_path / "other", "llada", layers=1)
    find_folder = checkpoint.find_folder
    monkeypatch.setattr(
        checkpoint,
        "find_folder",
        lambda source, *rest: find_folder(source.replace("GSAI-ML/LLaDA-1.5", str(real)), *rest),
    )

    def data_set(source, routers=(), **options):
        loader = ModelLoader(ModelSpec(source=str(source), device="cpu", **options))
        return published_data_set(router_settings(dict(routers), "eb_decode"), loader)

    assert data_set("GSAI-ML/LLaDA-1.5") == data_set(copy) == LLADA_ANSWERS
    assert data_set(other) is None
    assert data_set(copy, chat_template=False) is None
    assert data_set(copy, {"routers.published_answers": False}) is None
    assert data_set(copy, {"routers.data": "mine.jsonl"}) is None
    assert data_set(copy, {"routers.lbs_sources": [{"hub": "my/own", "column": "q"}]}) is None
