"""Real models, fetched by name. A sentiment classifier stands in for one that knows prompt injection."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from egressguard import ContentGuard, Detector
from egressguard.compat import ModelError
from tests.support.manual import blocks

pytestmark = pytest.mark.timeout(600)

NER = "dslim/bert-base-NER"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FILLER = "the report was filed on time, and everyone was happy with the lovely result. "


@pytest.fixture(scope="module")
def names():
    return ContentGuard(Detector("names", model=NER, label=["PER", "LOC"]))


@pytest.fixture(scope="module")
def mood():
    return ContentGuard(Detector("mood", model=SENTIMENT, label="NEGATIVE", threshold=0.9))


def test_names_and_places_are_redacted(names):
    note = {"text": "😀 \ud800 Wolfgang Przybylski of Siemens lives in Berlin.", "count": 3, "empty": " "}
    decision, results = names.inspect_with_results("memory", note, "write")
    assert (decision.action, results[0].kinds) == ("redact", ["per", "loc"])
    assert names.apply_redactions(note, detections=results) == note | {
        "text": "😀 \ud800 [REDACTED:per] of Siemens lives in [REDACTED:loc]."
    }
    assert names.inspect("memory", FILLER, "write").action == "allow"


def test_a_name_is_found_wherever_the_windows_fall(names):
    for words in (186, 190, 250, 253, 900):
        lead = "and " * words
        redacted = names.apply_redactions(f"{lead}so we wrote to Angela Merkel about it. {FILLER * 8}")
        assert redacted == f"{lead}so we wrote to [REDACTED:per] about it. {FILLER * 8}"


def test_a_label_matches_from_its_threshold(mood):
    assert mood.inspect("page", "This is dreadful, and I hate it.", "read").action == "block"
    assert mood.inspect("page", "This is wonderful.", "read").action == "allow"
    never = Detector(model=SENTIMENT, label="negative", threshold=1)
    assert not never.inspect("page", "This is dreadful, and I hate it.").matched


def test_the_end_of_a_long_text_is_read(mood):
    text = FILLER * 80 + "This is dreadful, useless rubbish, and I hate it. " * 25
    _, [result] = mood.inspect_with_results("page", text, "read")
    assert result.matches[0].start > len(FILLER) * 60
    assert result.matches[-1].end == len(text.rstrip())


def test_threads_share_a_model(names):
    texts = [f"Letter {number} went to Maria Garcia." for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(names.apply_redactions, texts)) == [
            text.replace("Maria Garcia", "[REDACTED:per]") for text in texts
        ]


def test_a_folder_is_read_at_first_use(tmp_path):
    from transformers import pipeline

    detector = Detector(model=tmp_path / "model", label="negative", severity="low")
    with pytest.raises(ModelError, match="no such folder"):
        detector.load()
    pipeline("text-classification", SENTIMENT).save_pretrained(tmp_path / "model")
    assert ContentGuard(detector).inspect("page", "I hate it.", "read").action == "warn"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "not a model's name"}, "the model not a model's name can't be used"),
        ({"model": "distilbert/distilgpt2"}, "neither a token classifier nor a text classifier"),
        ({"model": SENTIMENT}, "needs the label .* negative, positive"),
        ({"model": NER, "label": "person"}, "no label 'person'; choose from loc, misc, org, per"),
    ],
)
def test_a_model_that_cannot_be_used_is_an_error_even_when_failing_open(settings, cause):
    guard = ContentGuard(Detector(**settings), fail_behavior="fail_open")
    with pytest.raises(ModelError, match=cause):
        guard.inspect("page", "text", "read")
    with pytest.raises(ModelError, match=cause):
        guard.apply_redactions("text")


@pytest.mark.parametrize("value", ["word " * 60_000, [f"n{number}" for number in range(1001)]], ids=["long", "many"])
def test_too_much_text_is_refused(names, value):
    assert names.inspect("page", value, "read").rule_id == "request_too_large"


def test_the_manual_s_example():
    [example] = blocks("docs/content-guard.md", "py")
    exec(example.text, names := {"ContentGuard": ContentGuard, "Detector": Detector})
    assert ContentGuard(names["names"]).apply_redactions("Wolfgang lives in Berlin.") in example.text
