"""One module or subpackage per kind of network. `base` defines the interface, and `registry` lists the kinds."""
