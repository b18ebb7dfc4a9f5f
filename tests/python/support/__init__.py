"""What the tests share, here and in tests/peers: oracles, samples and stand-ins."""
