"""The SDK's methods. Each is written once, as a coroutine; `blocking.py` is generated from those coroutines."""
