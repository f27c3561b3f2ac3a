"""Text columns of the default MLP, from training to each method of a version."""

import unicodedata

import numpy as np
import pytest

from neurond_models import version_file
from neurond_models.data import Column, take_rows
from neurond_models.errors import DamagedVersionError, FailedPreconditionError
from neurond_models.features.column_encoders import MAX_TEXT_LENGTH
from neurond_models.kinds import mlp_text
from neurond_models.onnx.export import export_onnx
from neurond_models.specs import MLP, Adaline
from neurond_models.versions.memory import Workload
from neurond_models.versions.version import Version
from tests.models.samples import build_table, convert_to_records, measure_peak_bytes, train_version

FILLER_WORDS = [f"{first}{second}o" for first in ("bal", "ken", "tor", "mig", "sup") for second in "bcdfghklmnprstvz"]
# Both lists have the same lengths, so that the length of a review does not reveal its label.
PRAISE = ["excellent", "great", "wonderful"]
COMPLAINTS = ["revolting", "awful", "appalling"]


def make_reviews(row_count, seed, positive=PRAISE, negative=COMPLAINTS, filler=FILLER_WORDS, separator=" "):
    """Return reviews whose label depends on 1 word, and whose price depends on that word and on `size`."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, row_count)
    sizes = rng.uniform(0, 10, row_count)
    reviews = [
        separator.join(rng.permutation([*rng.choice(filler, length), rng.choice(positive if label else negative)]))
        for label, length in zip(labels, rng.integers(2, 9, row_count), strict=True)
    ]
    return build_table(review=reviews, size=sizes, label=labels, price=3 * sizes + 10 * labels)


def train_classifier(table, **options):
    return train_version(table, target=["label"], ignore=["size", "price"], **options)


@pytest.fixture(scope="module")
def classifier():
    return train_classifier(make_reviews(400, 0))


@pytest.fixture(scope="module")
def regression():
    return train_version(make_reviews(400, 0), target=["price"], ignore=["label"])


@pytest.mark.parametrize(
    ("positive", "negative", "filler", "separator"),
    [
        (["好吃", "很快"], ["难吃", "很慢"], list("我们今天点了外卖米饭面条和汤"), ""),
        (["อร่อย"], ["แย่มาก"], ["ร้าน", "อาหาร", "วันนี้", "ข้าว", "ที่", "กิน"], ""),
        (["दिल"], ["दाल"], ["यह", "खाना", "आज", "बहुत", "था", "और"], " "),  # They differ only in a combining mark.
        (["😀"], ["😡"], FILLER_WORDS, " "),
        (["not bad but good"], ["not good but bad"], FILLER_WORDS, " "),  # They differ only in word order.
    ],
)
def test_classifier_learns_any_script(positive, negative, filler, separator):
    train, test = (make_reviews(300, seed, positive, negative, filler, separator) for seed in (0, 1))
    assert train_classifier(train).evaluate(test).metrics["accuracy"] > 0.97


def test_unseen_word_forms_are_predicted_from_their_substrings(classifier):
    answer = classifier.predict([{"review": "WONDERFULLY made"}, {"review": "appallingly made"}], strict=True)
    assert answer.probabilities[0, 1] > 0.8
    assert answer.probabilities[1, 1] < 0.2


def test_regression_learns_text_together_with_numbers(regression):
    table = make_reviews(200, 1)
    assert regression.evaluate(table).metrics["rmse"] < 1.5  # It is 5 without the text.
    answer = regression.predict(table, interval=0.8)
    assert np.mean((answer.lower <= table["price"].values) & (table["price"].values <= answer.upper)) > 0.6


def test_out_of_fold_metrics_are_at_chance_for_random_labels():
    table = make_reviews(1000, 0) | build_table(label=np.random.default_rng(1).integers(0, 2, 1000))
    assert train_classifier(table).summary.metrics["accuracy"] < 0.56


def test_unseen_levels_of_high_cardinality_category_are_predicted_from_their_words():
    rng = np.random.default_rng(0)
    levels = [f"{rank} {word} clerk" for rank in ("senior", "junior") for word in FILLER_WORDS]
    titles = rng.choice(levels, 600)
    version = train_version(build_table(title=titles, y=40.5 + 20 * np.char.startswith(titles, "senior")), target=["y"])
    assert version.summary.columns[0].type == "category"
    senior, junior = version.predict([{"title": "senior pilot"}, {"title": "junior pilot"}]).values
    assert senior - junior > 8


def test_category_of_numbered_levels_gets_no_ngrams():
    rng = np.random.default_rng(0)
    table = build_table(store=[f"store {index}" for index in rng.integers(0, 150, 600)], y=rng.normal(size=600))
    assert train_version(table, target=["y"], spec=MLP(epochs=1)).loaded_network.encoder.ngrams is None


def test_distinct_single_word_names_are_text_and_codes_are_identifiers():
    names = [f"{first}{second}{suffix}" for first in FILLER_WORDS for second in "ab" for suffix in ("wski", "sson")]
    table = build_table(name=names, code=[f"k{index}x" for index in range(320)], country=["pl", "se"] * 160)
    version = train_version(table, target=["country"])
    assert [column.role for column in version.summary.columns] == ["feature", "ignored", "target"]
    assert version.predict([{"name": "Kowalski"}, {"name": "Karlsson"}]).values.tolist() == ["pl", "se"]


def test_answer_does_not_depend_on_form_or_batch(regression):
    table = make_reviews(1500, 1)  # These are several chunks of text.
    records = convert_to_records(table)
    expected = regression.predict(table).values
    np.testing.assert_array_equal(regression.predict(records).values, expected)
    answers = regression.predict_many([records[-1:], take_rows(table, slice(2)), []])
    np.testing.assert_array_equal(np.concatenate([answer.values for answer in answers]), expected[[-1, 0, 1]])


def test_unusual_cells_are_predicted(classifier):
    limit_text = "é awful " * (MAX_TEXT_LENGTH // 8 + 1)
    equivalent_pairs = [
        (None, "NA"),
        (12, "12"),
        ("awful\0food", "awful food"),
        ("\uff21WFUL", "awful"),
        (limit_text, unicodedata.normalize("NFD", limit_text) + " excellent" * 10**5),
    ]
    for first, second in equivalent_pairs:
        probabilities = classifier.predict([{"review": first}, {"review": second}]).probabilities
        np.testing.assert_array_equal(*probabilities)
    for text in ("\ud800", "\ufdfa" * 10**4, "1 " * 10**4, "a" * 10**5, "\U0010ffff", "e" + "\u0301\u0316" * 10**5):
        assert np.isfinite(classifier.predict([{"review": text}]).probabilities).all()


def test_explanation_names_decisive_words_and_adds_up(regression):
    rows = [{"review": "Balbo AWFUL kenco", "size": 5}, {"review": None, "size": 9}, {"review": "excellent", "size": 1}]
    explanation = regression.explain(rows)
    np.testing.assert_allclose(explanation.attributions.sum(1), explanation.outputs - explanation.base, atol=0.01)
    first_word, *_, last_word = explanation.words
    assert (first_word.row_index, first_word.column, first_word.word) == (0, "review", "awful")
    assert (last_word.row_index, last_word.word) == (2, "excellent")
    assert first_word.attribution < -2 < 2 < last_word.attribution


def test_explanation_joins_characters_of_unspaced_script():
    version = train_classifier(make_reviews(300, 0, ["美味"], ["难吃"], list("我们今天点了外卖米饭面条和汤"), ""))
    assert version.explain([{"review": "外卖\uff0c美味。"}]).words[0].word == "美味"


def test_importance_permutes_text(regression):
    review, size = regression.explain(make_reviews(200, 1), overall=True).importance
    assert 30 < review < 70  # 2 * the variance of the text's effect is 50
    assert 110 < size < 190


@pytest.mark.parametrize("replay", [True, False])
def test_update_learns_new_words_and_keeps_earlier_ones(classifier, replay):
    new_rows, new_test_rows = (make_reviews(300, seed, ["yummy"], ["quixy"]) for seed in (2, 3))
    assert classifier.evaluate(new_test_rows).metrics["accuracy"] < 0.7
    updated = train_version(new_rows, parent=classifier, parent_replay_file=classifier.replay_file, replay=replay)
    assert updated.evaluate(new_test_rows).metrics["accuracy"] > 0.95
    assert updated.evaluate(make_reviews(200, 1)).metrics["accuracy"] > 0.95
    assert any("replayed" in note for note in updated.summary.notes) == replay


def test_chain_of_updates_replays_text_beside_numbers(regression):
    version = regression
    for seed in (2, 3):
        table = make_reviews(100, seed, [f"new{seed}"], COMPLAINTS)
        version = train_version(table, parent=version, parent_replay_file=version.replay_file)
        assert not version.summary.warnings
    assert version.evaluate(make_reviews(200, 1)).metrics["rmse"] < 2


def test_version_and_replay_sample_hold_no_words(classifier):
    for word in (*PRAISE, *COMPLAINTS, *FILLER_WORDS):
        assert word.encode() not in classifier.to_bytes() + classifier.replay_file
    assert not any(word in name for name in classifier.get_weights() for word in PRAISE)


def test_size_limit_holds_for_training_and_updates(monkeypatch):
    monkeypatch.setattr(mlp_text, "_MAX_NGRAM_BYTES", 100_000)
    version = train_classifier(make_reviews(400, 0))
    updated = train_version(make_reviews(400, 1, filler=[word[::-1] for word in FILLER_WORDS]), parent=version)
    assert len(version.to_bytes()) < len(updated.to_bytes()) < 125_000
    assert version.evaluate(make_reviews(200, 1)).metrics["accuracy"] > 0.95


@pytest.mark.parametrize("text", [" ".join(FILLER_WORDS * 30), "\ufdfa" * 500], ids=["long", "expanding"])
def test_memory_estimate_covers_repeated_text(classifier, text):
    table = {"review": Column(np.zeros(500, np.int32), [text]), "label": Column(np.arange(500) % 2)}
    few_rows = take_rows(table, slice(10))
    calls = {
        Workload("predict", 500): lambda: classifier.predict(table),
        Workload("explain", 10): lambda: classifier.explain(few_rows),
        Workload("importance", 10): lambda: classifier.explain(few_rows, overall=True),
    }
    for workload, call in calls.items():
        peak_bytes = measure_peak_bytes(call)
        assert peak_bytes < classifier.estimate_memory(workload).working_bytes < 2**27, workload


@pytest.mark.parametrize(
    "damage",
    [
        {"ngrams.columns": np.array([1])},
        {"ngrams.has_substrings": np.zeros(0, np.uint8)},
        {"ngrams.hashes": np.zeros(3, np.int32)},
        {"ngrams.embedding_width": np.array([2**40])},
    ],
)
def test_inconsistent_tensors_are_rejected(classifier, damage):
    tensors = version_file.read_tensors(classifier.to_bytes()) | damage
    with pytest.raises(DamagedVersionError):
        Version.from_bytes(version_file.serialize_version(classifier.summary, tensors)).load_network()


def test_onnx_export_names_text_column(regression):
    with pytest.raises(FailedPreconditionError, match=r"text.*'review'"):
        export_onnx(regression)


def test_other_kinds_use_word_indicators():
    version = train_classifier(make_reviews(400, 0), spec=Adaline(epochs=1))
    assert "review.has_awful" in version.schema.feature_names
