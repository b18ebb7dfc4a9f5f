"""Programs that a test runs in a process of their own, or gives to a type checker."""
