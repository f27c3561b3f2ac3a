"""The nearest-prototype kinds: competitive learning, self-organizing maps and LVQ."""
