"""Image files and directories as the input of several commands."""

from pathlib import Path

import pytest
from PIL import Image

from tests.models.kinds.test_cnn import make_line_images


def write_image_dataset(directory, image_count, seed, scale=1):
    for index, (pixels, label) in enumerate(zip(*make_line_images(image_count, seed), strict=True)):
        (directory / label).mkdir(parents=True, exist_ok=True)
        extension = "jpg" if index % 2 else "png"
        image = Image.fromarray(pixels.repeat(scale, 0).repeat(scale, 1))
        image.convert("RGB").save(directory / label / f"{index}.{extension}", quality=95)
    return directory


@pytest.fixture(scope="module")
def image_model(run_cli, tmp_path_factory):
    directory = write_image_dataset(tmp_path_factory.mktemp("images") / "strokes", 300, seed=0)
    output = run_cli("train", directory, "--epochs", 40)
    assert "CNN" in output.stdout
    assert "12 x 12" in output.stdout
    return "strokes"


def test_predict_resizes_images_from_directory_single_file_or_several_files(run_cli, image_model, tmp_path):
    rows = run_cli("predict", image_model, write_image_dataset(tmp_path, 40, seed=1, scale=5)).parse_csv()
    assert len(rows) == 40
    assert sum(Path(row["file"]).parent.name == row["prediction"] for row in rows) >= 38
    assert run_cli("predict", image_model, rows[0]["file"]).parse_csv() == [{"prediction": rows[0]["prediction"]}]
    assert run_cli("predict", image_model, rows[-1]["file"], rows[0]["file"]).parse_csv() == [rows[-1], rows[0]]


def test_evaluate_and_update_accept_image_directory(run_cli, client, image_model, tmp_path):
    directory = write_image_dataset(tmp_path, 40, seed=2, scale=2)
    assert run_cli("evaluate", image_model, directory, "--json").parse_json()["metrics"]["accuracy"] >= 0.95
    assert client.update(image_model, directory, promote=False).rows == 40


def test_explain_and_weights_support_image_model(run_cli, image_model, tmp_path):
    directory = write_image_dataset(tmp_path, 4, seed=2)
    positive_class = run_cli("explain", image_model, directory, "--json").parse_json()["explained"][0]
    assert run_cli("explain", image_model, directory).stdout.count(f"Log-odds of {positive_class}") == 4
    assert ["hidden", "unit", "\\", "class", "horizontal", "vertical"] in run_cli("weights", image_model).split_words()


def test_pixel_table_gets_same_predictions_as_images(run_cli, client, image_model, write_file):
    images, _ = make_line_images(5, seed=3)
    path = write_file("".join(",".join(map(str, image.ravel())) + "\n" for image in images))
    actual = [row["prediction"] for row in run_cli("predict", image_model, path).parse_csv()]
    assert actual == client.predict(image_model, images).values.tolist()
    assert actual == client.predict(image_model, path).values.tolist()


def test_predict_rejects_several_table_files(run_cli, image_model, iris_path):
    assert "Only images" in run_cli("predict", image_model, iris_path, iris_path, exit_code=2).stderr
