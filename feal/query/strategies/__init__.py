"""The built-in strategies. The registry finds every `@strategy` in the modules of this package."""
