"""The peer of `cnn.py`: the same network in PyTorch, in channels-last format, timed after a warmup."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from harness import handle_peer_call, time_call
from torch import nn

BATCH_SIZE = 64


def build_network(images: Any, channels: list[int], kernel_size: int, hidden_size: int) -> Any:
    layers = []
    for input_channels, output_channels in pairwise([images.shape[1], *channels]):
        convolution = nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2)
        # Pooling before the ReLU gives the same output, and the ReLU processes a quarter of the values.
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU(inplace=True)]
    feature_count = nn.Sequential(*layers)(images[:1]).numel()
    layers += [nn.Flatten(), nn.Linear(feature_count, hidden_size), nn.ReLU(inplace=True), nn.Linear(hidden_size, 10)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def load_dataset(data_path: str, row_count: int) -> tuple[Any, Any, Any, Any]:
    """Return the training images, training labels, test images and test labels. The images are standardized."""
    dataset = np.load(data_path)
    train_images = torch.from_numpy(dataset["x_train"][:row_count, ..., None]).float()
    test_images = torch.from_numpy(dataset["x_test"][..., None]).float()
    mean = train_images.mean()
    scale = train_images.std()
    return (
        ((train_images - mean) / scale).permute(0, 3, 1, 2),
        torch.from_numpy(dataset["y_train"][:row_count]).long(),
        ((test_images - mean) / scale).permute(0, 3, 1, 2),
        torch.from_numpy(dataset["y_test"]),
    )


def compute_linear_schedule(progress: float) -> float:
    """Return the learning rate factor of neurond's `schedule="linear"`, for `progress` from 0 to 1."""
    return min(progress / 0.05, (1 - progress) / 0.95)


def time_training(data_path: str, row_count: int, epochs: int, repeats: int, **architecture: Any) -> dict[str, float]:
    images, labels, test_images, test_labels = load_dataset(data_path, row_count)

    def train_network(row_count: int, epochs: int) -> Any:
        torch.manual_seed(0)
        network = build_network(images, **architecture)
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        step_count = epochs * math.ceil(row_count / BATCH_SIZE)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: compute_linear_schedule((step + 0.5) / step_count)
        )
        for _ in range(epochs):
            for row_indices in torch.randperm(row_count).split(BATCH_SIZE):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(images[row_indices]), labels[row_indices]).backward()
                optimizer.step()
                scheduler.step()
        return network

    torch.set_flush_denormal(True)
    train_network(256, 1)  # warmup
    seconds, network = time_call(partial(train_network, row_count, epochs), repeats)
    with torch.inference_mode():
        predictions = torch.cat([network(batch).argmax(1) for batch in test_images.split(100)])
    return {"seconds": seconds, "accuracy": (predictions == test_labels).float().mean().item()}


def time_prediction(data_path: str, row_count: int, repeats: int, **architecture: Any) -> float:
    """Return the seconds from uint8 images to probabilities, for the faster of 1 batch and cache-sized batches."""
    images = np.load(data_path)["x_test"][:row_count, ..., None]
    network = build_network(torch.from_numpy(images).float().permute(0, 3, 1, 2), **architecture).eval()

    @torch.inference_mode()
    def predict_probabilities(batch_size: int) -> Any:
        inputs = torch.from_numpy(images).permute(0, 3, 1, 2).float().div_(255)
        return torch.cat([network(batch).softmax(1) for batch in inputs.split(batch_size)]).numpy()

    batch_sizes = {row_count, min(row_count, 100)}
    return min(time_call(partial(predict_probabilities, batch_size), repeats)[0] for batch_size in batch_sizes)


if __name__ == "__main__":
    handle_peer_call(time_training, time_prediction)
