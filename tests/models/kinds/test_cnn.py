"""The convolutional network, compared with a NumPy reference implementation that uses only the exported weights."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from neurond_models.engine.graph import GraphBuilder
from neurond_models.engine.layers.convolution import PadImage
from neurond_models.engine.layers.image_layout import PaddedImageLayout
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidDataError, InvalidSpecError, TooLargeError
from neurond_models.kernels.ops.step_state import STEP_STATE_DTYPE
from neurond_models.kernels.runtime.tape import execute_calls
from neurond_models.specs import CNN, MLP
from tests.models.samples import assert_same_arrays, build_table, train_version

parametrize_architectures = pytest.mark.parametrize(
    ("image_shape", "channels", "kernel_size"),
    [
        ((8, 8), (16, 32), 3),
        ((7, 5, 3), (5, 19), 3),
        ((9, 11, 2), (33, 7, 3), 5),
        ((6, 7, 1), (3, 50), 4),
        ((2, 13, 17), (9,), 2),
        ((3, 2), (2, 2, 2), 7),
        ((5, 5, 3), (17, 4), 1),
        ((4, 3), (64, 3), 3),
    ],
)


def convolve_images(images, filters, padding_value):
    """Return the same-size convolution, shape (image_count, height, width, output_channel_count)."""
    padding = ((len(filters) - 1) // 2, len(filters) // 2)
    padded = np.pad(images - padding_value, [(0, 0), padding, padding, (0, 0)]) + padding_value
    patches = sliding_window_view(padded, filters.shape[:2], (1, 2))
    return np.einsum("nhwiyx,yxio->nhwo", patches, filters)


def apply_max_pooling(images):
    """Return the maximum of each 2x2 block, after zero-padding an odd height or width."""
    padded = np.pad(images, [(0, 0), (0, images.shape[1] % 2), (0, images.shape[2] % 2), (0, 0)])
    image_count, height, width, _ = padded.shape
    return padded.reshape(image_count, height // 2, 2, width // 2, 2, -1).max((2, 4))


def compute_reference_probabilities(weights, images):
    values = images.astype(np.float64).reshape(*images.shape[:3], -1)
    padding_value = weights["encoder.border"]
    stage = 0
    while f"conv{stage}.weight" in weights:
        values = convolve_images(values, weights[f"conv{stage}.weight"], padding_value) + weights[f"conv{stage}.bias"]
        values = apply_max_pooling(np.maximum(values, 0))
        padding_value = 0
        stage += 1
    hidden = np.tanh(values.reshape(len(values), -1) @ weights["layer0.weight"] + weights["layer0.bias"])
    exponentials = np.exp(hidden @ weights["layer1.weight"] + weights["layer1.bias"])
    return exponentials / exponentials.sum(1, keepdims=True)


def make_noise_images(image_shape, image_count=7):
    """Return (images, labels), with Gaussian pixels and 3 classes."""
    images = np.random.default_rng(image_shape).normal(size=(image_count, *image_shape)).astype(np.float32)
    return images, np.arange(image_count) % 3


def build_small_spec(channels, kernel_size, **options):
    return CNN(
        channels=channels, kernel_size=kernel_size, hidden=(6,), activation="tanh", task="classification", **options
    )


def make_line_images(image_count, seed=0, size=12):
    """Return (images, labels). Each image has a 4-pixel vertical or horizontal line at a random position."""
    rng = np.random.default_rng(seed)
    images = rng.integers(60, size=(image_count, size, size), dtype=np.uint8)
    vertical_mask = rng.random(image_count) < 0.5
    positions = rng.integers(size - 4, size=(image_count, 2))
    for image, is_vertical, (top, left) in zip(images, vertical_mask, positions, strict=True):
        view = image.T if is_vertical else image
        view[top, left : left + 4] = 255
    return images, np.where(vertical_mask, "vertical", "horizontal")


@parametrize_architectures
def test_exported_weights_reproduce_predictions_on_unscaled_pixels(image_shape, channels, kernel_size):
    images, labels = make_noise_images(image_shape)
    images = (images * 20 + 100).astype(np.float64)
    if len(image_shape) == 3:
        images += 30 * np.arange(image_shape[-1])  # A different mean for each channel.
    version = train_version(images, labels, spec=build_small_spec(channels, kernel_size, epochs=5))
    expected = compute_reference_probabilities(version.get_weights(), images)
    np.testing.assert_allclose(version.predict(images).probabilities, expected, rtol=1e-4)


@parametrize_architectures
def test_sgd_step_matches_finite_differences(image_shape, channels, kernel_size):
    images, labels = make_noise_images(image_shape)
    options = {"encoding": "none", "dropout": 0, "shift": 0, "optimizer": "sgd", "schedule": "constant", "epochs": 1}
    initial_spec = build_small_spec(channels, kernel_size, **options)
    initial_weights = train_version(images, labels, spec=initial_spec).get_weights()
    step_spec = build_small_spec(channels, kernel_size, **options, learning_rate=1)
    updated_weights = train_version(images, labels, spec=step_spec, weights=initial_weights).get_weights()

    def compute_loss(name, perturbation):
        weights = initial_weights | {name: initial_weights[name] + perturbation}
        probabilities = compute_reference_probabilities(weights, images)
        return -np.log(probabilities[np.arange(len(labels)), labels]).mean()

    rng = np.random.default_rng(0)
    for name in sorted(initial_weights.keys() - {"encoder.border"}):
        step = initial_weights[name] - updated_weights[name].astype(np.float64)
        assert step.any()
        for direction in rng.normal(size=(3, *step.shape)):
            expected = (compute_loss(name, 1e-7 * direction) - compute_loss(name, -1e-7 * direction)) / 2e-7
            assert (step * direction).sum() == pytest.approx(expected, abs=1e-4 * np.linalg.norm(step) + 1e-6), name


@parametrize_architectures
def test_pixel_attributions_sum_to_output_minus_base(image_shape, channels, kernel_size):
    images, labels = make_noise_images(image_shape)
    version = train_version(images, labels, spec=build_small_spec(channels, kernel_size, epochs=5))
    explanation = version.explain(images[:2])
    assert explanation.attributions.shape == (2, images[0].size)
    np.testing.assert_allclose(explanation.attributions.sum(1), explanation.outputs - explanation.base, atol=0.02)


def test_shift_produces_every_translation_without_stale_pixels():
    layout = PaddedImageLayout(4, 7, 3, 3, 3)
    step_state = np.zeros((), STEP_STATE_DTYPE)
    image = np.arange(1, 85).reshape(4, 7, 3)
    graph = GraphBuilder(300, "training", step_state)
    inputs = graph.allocate_tensor(image.size)
    outputs = graph.build_forward([PadImage(layout, 2)], inputs)
    inputs.values[:] = image.ravel()
    for key in (1, 2):  # The second pass must overwrite every pixel that the first wrote.
        step_state["key"] = key
        execute_calls(*(call.for_rows(0, 300) for call in graph.forward_calls))
    translations = sliding_window_view(np.pad(image, [(2, 2), (2, 2), (0, 0)]), image.shape).reshape(25, *image.shape)
    expected = np.pad(translations, [(0, 0), (1, 1), (1, 1), (0, 0)]).reshape(25, -1)
    actual = outputs.values[:, : expected.shape[1]]
    np.testing.assert_array_equal(np.unique(actual, axis=0), np.unique(expected, axis=0))


def test_images_default_to_cnn_that_classifies_lines_at_any_position():
    version = train_version(*make_line_images(300))
    assert isinstance(version.summary.spec, CNN)
    assert [(column.name, column.shape) for column in version.summary.columns] == [("image", (12, 12)), ("y", ())]
    assert version.evaluate(*make_line_images(200, seed=1)).metrics["accuracy"] > 0.97


def test_large_network_metrics_are_independent_of_thread_count():
    spec = CNN(channels=(64, 64), kernel_size=5, epochs=2, validation=0.8)
    expected = train_version(*make_line_images(300), TrainingResources(thread_count=1), spec=spec).summary
    actual = train_version(*make_line_images(300), TrainingResources(thread_count=3), spec=spec).summary
    assert actual.history == expected.history
    assert actual.metrics == expected.metrics


@pytest.mark.parametrize("row_shape", [(6,), (6, 1), (1, 6, 1)])
def test_one_dimensional_rows_default_to_mlp(row_shape):
    assert type(train_version(*make_noise_images(row_shape)).summary.spec) is MLP


def test_initial_weights_determine_architecture_and_round_trip_through_scaling():
    images, labels = make_line_images(40)
    spec = CNN(channels=(3, 5), kernel_size=5, hidden=(7,), epochs=1)
    expected = train_version(images, labels, spec=spec).get_weights()
    actual = train_version(images, labels, spec=CNN(learning_rate=1e-20, epochs=1), weights=expected).get_weights()
    assert_same_arrays(
        {name: np.shape(tensor) for name, tensor in actual.items()},
        {name: np.shape(tensor) for name, tensor in expected.items()},
    )
    for name, tensor in expected.items():
        np.testing.assert_allclose(actual[name], tensor, atol=1e-6)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((4, 784)), r"not one shaped \(rows, 784\)"),
        (np.zeros((4, 2, 5, 5, 3)), r"not one shaped \(rows, 2, 5, 5, 3\)"),
        (np.zeros((4, 3, 8, 8)), "channels first"),
        (np.zeros((4, 1, 8, 8)), "channels first"),
        (build_table(a=[1, 2, 3, 4], b=[4, 2, 1, 1]), "not a table"),
    ],
)
def test_train_reports_expected_shape_for_non_image_data(data, message):
    with pytest.raises(InvalidDataError, match=rf"shaped \(rows, height, width\).*{message}"):
        train_version(data, np.arange(4) % 2, spec=CNN())


def test_predict_and_update_reject_mismatched_image_shape():
    images, labels = make_noise_images((6, 4, 3))
    version = train_version(images, labels, spec=CNN(epochs=1))
    for invalid_images in (images[0], images[..., 0], images.transpose(0, 2, 1, 3), images.transpose(0, 3, 1, 2)):
        with pytest.raises(InvalidDataError, match=r"shaped \(rows, 6, 4, 3\)"):
            version.predict(invalid_images)
        with pytest.raises(InvalidDataError, match=r"shaped \(rows, 6, 4, 3\)"):
            train_version(invalid_images, np.arange(len(invalid_images)) % 3, parent=version)


def test_train_rejects_invalid_options():
    images, labels = make_line_images(40)
    with pytest.raises(InvalidSpecError, match="only mlp supports"):
        train_version(images, labels, spec=CNN(encoding="embedding"))
    with pytest.raises(InvalidSpecError, match="at least one stage"):
        train_version(images, labels, spec=CNN(channels=()))
    with pytest.raises(InvalidSpecError, match="shift must be less than"):
        train_version(images, labels, spec=CNN(shift=12))
    parent = train_version(images, labels, spec=CNN(epochs=1))
    with pytest.raises(InvalidSpecError, match="cannot change channels"):
        train_version(images, labels, spec=CNN(channels=(3,)), parent=parent)
    with pytest.raises(TooLargeError):
        train_version(images, labels, spec=CNN(channels=(1024,) * 3, kernel_size=15))


def test_predict_rejects_only_pixels_far_outside_channel_range():
    images, labels = make_line_images(40)
    images = images / 255
    images[:, 0, 0] = np.arange(40) % 2 / 100  # This pixel's range is much narrower than its channel's.
    version = train_version(images, labels, spec=CNN(epochs=1))
    assert version.summary.columns[0].shades == (0, 1)
    assert not version.predict(np.ones((1, 12, 12))).warnings
    with pytest.raises(InvalidDataError, match="from 0 to 255, but the model's scale is from 0 for black to 1"):
        version.predict(images[:1] * 255)
