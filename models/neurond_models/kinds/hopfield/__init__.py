"""The Hopfield network, an associative memory for binary patterns."""
