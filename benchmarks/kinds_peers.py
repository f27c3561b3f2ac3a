"""The peers of `kinds.py`. Each function imports only its own library, and returns the minimum of several times."""

from functools import partial

import numpy as np
from harness import handle_peer_call, time_call


def time_kmeans(data_path: str, cluster_count: int, seed_count: int) -> dict[str, float]:
    """Return the median duration and the median quantization error over the seeds."""
    from sklearn.cluster import KMeans

    rows = np.load(data_path)

    def fit_model(seed: int) -> KMeans:
        return KMeans(cluster_count, random_state=seed).fit(rows)

    runs = [time_call(partial(fit_model, seed), repeats=2) for seed in range(seed_count)]
    durations = [seconds for seconds, _ in runs]
    errors = [model.transform(rows).min(1).mean() for _, model in runs]
    return {"seconds": float(np.median(durations)), "error": float(np.median(errors))}


def time_minisom(data_path: str, grid_size: int, sigma: float, mode: str, repeats: int) -> dict[str, float]:
    """Time 1 epoch from a PCA initialization. `mode` is "online" or "batch"."""
    from minisom import MiniSom

    rows = np.load(data_path).astype(np.float64)

    def train_map() -> MiniSom:
        som = MiniSom(grid_size, grid_size, rows.shape[1], sigma=sigma, random_seed=0)
        som.pca_weights_init(rows)
        if mode == "online":
            som.train(rows, len(rows), random_order=True)
        else:
            som.train_batch_offline(rows, 1)
        return som

    seconds, som = time_call(train_map, repeats)
    return {
        "seconds": seconds,
        "quantization_error": som.quantization_error(rows),
        "topographic_error": som.topographic_error(rows),
    }


def time_torch_rnn(
    data_path: str, window: int, hidden: int, batch_size: int, epochs: int, repeats: int
) -> dict[str, float]:
    """Time neurond's windows, network, gradient clipping and optimizer, on the faster of 1 thread and all threads."""
    import torch

    series = torch.tensor(np.load(data_path), dtype=torch.float32)
    windows = ((series - series.mean()) / series.std()).unfold(0, window + 1, 1)[:, :, None]

    def train_network() -> float:
        """Return the training RMSE, in the units of the series."""
        torch.manual_seed(0)
        recurrent_layer = torch.nn.RNN(1, hidden, nonlinearity="relu", batch_first=True)
        output_layer = torch.nn.Linear(hidden, 1)
        parameters = [*recurrent_layer.parameters(), *output_layer.parameters()]
        optimizer = torch.optim.AdamW(parameters, 0.005, (0.9, 0.99), weight_decay=0.3, fused=True)

        def compute_loss(batch: torch.Tensor) -> torch.Tensor:
            _, final_states = recurrent_layer(batch[:, :-1])
            return (output_layer(final_states[0]) - batch[:, -1]).square().mean()

        for _ in range(epochs):
            for batch in windows[torch.randperm(len(windows))].split(batch_size):
                optimizer.zero_grad()
                (compute_loss(batch) / 2).backward()
                torch.nn.utils.clip_grad_norm_(recurrent_layer.parameters(), 1.0)
                optimizer.step()
        with torch.no_grad():
            return float(compute_loss(windows).sqrt() * series.std())

    runs = []
    for thread_count in (torch.get_num_threads(), 1):
        torch.set_num_threads(thread_count)
        runs.append(time_call(train_network, repeats))
    seconds, rmse = min(runs)
    return {"seconds": seconds, "rmse": rmse}


if __name__ == "__main__":
    handle_peer_call(time_kmeans, time_minisom, time_torch_rnn)
